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
    """Predicted times are not censored."""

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
        return time
