"""A population known only from its summaries, turned into weighted covariate points."""
