"""Outcomes observed in the target itself."""
