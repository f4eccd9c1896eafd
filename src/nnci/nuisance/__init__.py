"""Out-of-fold estimates of the nuisance functions that a score declares."""
