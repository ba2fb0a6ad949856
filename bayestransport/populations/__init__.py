"""Targets as weighted covariate patterns: shares, summaries, fill-in and support."""
