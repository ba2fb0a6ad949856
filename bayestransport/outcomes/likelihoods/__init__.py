"""The pieces from which an outcome builds its likelihood."""
