"""Models that fit one target. ``base.py`` defines the interface that they implement."""
