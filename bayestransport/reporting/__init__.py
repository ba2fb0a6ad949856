"""Plots, reports, analysis files and the command line."""
