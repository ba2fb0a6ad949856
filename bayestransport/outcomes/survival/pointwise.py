"""Censored times person by person, for checking a fit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayestransport.core.arrays import NUMPY, Floats
from bayestransport.outcomes.base import Parameters
from bayestransport.outcomes.likelihoods.pointwise import Pointwise
from bayestransport.outcomes.survival.hazard import Timeline
from bayestransport.outcomes.survival.likelihood import SurvivalRows, survival_rows


@dataclass(frozen=True, eq=False)
class SurvivalPointwise(Pointwise):
    """Predicted times are censored as the observed ones were, so that the two compare."""

    timeline: Timeline

    @cached_property
    def rows(self) -> SurvivalRows:
        return survival_rows(self.people, np.arange(len(self.people)), self.layout, self.timeline)

    def observed(self) -> dict[str, Floats]:
        return super().observed() | {"constant_data": self.people.event.astype(int)}

    def log_likelihood(self, coefficients: Floats, given: Parameters) -> Floats:
        return np.asarray(self.rows.each(NUMPY, coefficients))

    def predict(self, coefficients: Floats, given: Parameters, rng: np.random.Generator) -> Floats:
        eta, intervals = self.rows.design.predict(coefficients), len(self.timeline.starts)
        hazards = np.exp(self.rows.times.shape.predict(coefficients))
        first = self.rows.times.position // intervals * intervals
        left, time = rng.exponential(size=eta.shape) * np.exp(-eta), np.zeros(eta.shape)
        for interval, length in enumerate(self.timeline.spent(np.inf)):
            spent = np.clip(left / hazards[:, first + interval], 0, length)
            time, left = time + spent, left - spent * hazards[:, first + interval]
        return np.minimum(time, self._follow_up(len(time), rng))

    def _follow_up(self, draws: int, rng: np.random.Generator) -> Floats:
        """Each one's censoring time. After an event it is drawn by the reverse Kaplan-Meier."""
        people = self.people
        times, slot = np.unique(people.outcome, return_inverse=True)
        censored = np.bincount(slot, 1 - people.event)
        at_risk = np.cumsum(np.bincount(slot)[::-1])[::-1] - np.bincount(slot, people.event)
        followed = np.cumprod(1 - censored / np.maximum(at_risk, 1))
        level = np.append(1, followed)[slot] * rng.random((draws, len(slot)))
        ends = np.append(times, np.inf)[np.searchsorted(-followed, -level)]
        return np.where(people.event == 1, ends, people.outcome)
