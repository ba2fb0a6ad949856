"""A censored time to an event, which others may compete with, under a piecewise hazard."""

from bayestransport.outcomes.survival.outcome import Survival

OUTCOME = Survival()
