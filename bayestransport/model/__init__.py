"""One description of the model: priors, families, terms and blocks. No sampler."""
