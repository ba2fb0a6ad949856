"""Formula terms and row conditions, computed without running code."""
