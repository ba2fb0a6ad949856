"""What is known or assumed about the target beyond its covariates."""
