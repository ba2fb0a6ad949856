"""Priors as the user states them, and the defaults."""
