"""Whom in the target the trial has no one like, and how well it covers the rest."""
