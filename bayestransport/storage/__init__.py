"""Stored fits and results."""
