"""Choosing between the arms, and the worth of learning more first."""
