"""Diagrams, admissible sets, what is shared, and transport formulas."""
