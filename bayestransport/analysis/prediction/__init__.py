"""Carrying a prediction model to a new population."""
