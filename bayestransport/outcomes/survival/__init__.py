"""A right-censored time to an event, with a hazard that is constant within intervals."""

from bayestransport.outcomes.survival.outcome import Survival

OUTCOME = Survival()
