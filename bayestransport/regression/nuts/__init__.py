"""The PyMC model, sampled by NUTS."""
