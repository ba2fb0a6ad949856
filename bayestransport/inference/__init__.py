"""From a model's description to posterior draws."""
