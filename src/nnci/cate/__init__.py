"""Conditional average treatment effects (CATEs): stacking, calibration, intervals and support."""
