"""Models that were fitted elsewhere, as fits and results of this package."""
