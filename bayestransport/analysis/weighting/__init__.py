"""The same effect from weights, as a check on the outcome model."""
