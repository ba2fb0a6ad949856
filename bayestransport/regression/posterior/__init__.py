"""Posterior draws and their checks, whichever engine made them."""
