"""The effect in parts of a population, down to one profile."""
