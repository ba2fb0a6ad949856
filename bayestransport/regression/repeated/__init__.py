"""Repeated measures: the model is of one visit, and the others fill in those who missed it."""
