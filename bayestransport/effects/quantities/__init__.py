"""What is averaged over a population."""
