"""Trials' own rows, published arms and published effects."""
