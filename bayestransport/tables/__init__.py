"""Reading and checking tables."""
