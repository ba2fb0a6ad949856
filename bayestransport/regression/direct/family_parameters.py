"""A proposal for a family's own parameters, such as a shape.

The quadratic is taken with them held at their mode. They are drawn afterwards, and the weights to
the exact likelihood then restore their dependence on the coefficients.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.core.numerics.solvers import maximize
from bayestransport.regression.direct.approximation import Approximation
from bayestransport.regression.direct.factors import Factors
from bayestransport.regression.direct.proposal import Proposal

# Rows times draws of the coefficients, for one setting. With many rows the draws hardly matter.
_WORK, _MOST_PAIRS = 6_000, 8
_LONGEST_SHIFT = 3.0


@dataclass(frozen=True, eq=False)
class FamilyProposal:
    """`fitted_at` holds the draws of the coefficients over which the proposal was averaged."""

    approximation: Approximation
    proposal: Proposal | None
    fitted_at: Floats

    @classmethod
    def adapt(cls, approximation: Approximation, rng: np.random.Generator) -> "FamilyProposal":
        """Fit the proposal, and move the approximation's held values to its mode."""
        if not len(approximation.plugged_setting):
            return cls(approximation, None, approximation.centre[None])
        # At the coefficients' mode alone, the outcome would seem less variable than it is.
        pairs = min(_MOST_PAIRS, _WORK // approximation.footprint)
        some = _typical_draws(approximation, pairs, rng)
        density = partial(approximation.plugged_density, some)
        mode, curvature = maximize(density, approximation.plugged_setting)
        proposal = Proposal.adapt(density, mode, curvature, rng, rounds=1 if pairs > 1 else 0)
        approximation.plugged_setting = proposal.median
        return cls(approximation, proposal, some)

    def draw(
        self, count: int, rng: np.random.Generator, shift: Floats | float = 0.0
    ) -> tuple[Floats, Floats]:
        """Settings, and the log of their prior over their proposal."""
        if self.proposal is None:
            return np.zeros((count, 0)), np.zeros(count)
        _, settings, log_proposal = self.proposal.draw(count, rng, shift)
        return settings, self.approximation.plugged.constrain(settings)[1] - log_proposal

    def at(self, normal: Floats) -> tuple[Floats, Floats]:
        """The same from standard normal scores, one for each parameter."""
        if self.proposal is None:
            return normal, np.zeros(len(normal))
        settings, log_proposal = self.proposal.at(normal)
        return settings, self.approximation.plugged.constrain(settings)[1] - log_proposal

    def draw_beside(self, coefficients: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The same given each draw of the coefficients: one that fits worse implies more noise."""
        approximation, count = self.approximation, len(coefficients)
        if self.proposal is None or not approximation.has_few_rows:
            return self.draw(count, rng)
        both = np.vstack([coefficients, self.fitted_at])
        logs = np.array([approximation.exact(both, own[None]) for own in self.proposal.axes])
        # A slope in the log likelihood moves a standard normal by as much.
        with np.errstate(invalid="ignore"):
            slopes = (logs[1:] - logs[0]).T
            shift = np.nan_to_num(slopes[:count] - slopes[count:].mean(axis=0))
        return self.draw(count, rng, np.clip(shift, -_LONGEST_SHIFT, _LONGEST_SHIFT))


def _typical_draws(approximation: Approximation, pairs: int, rng: np.random.Generator) -> Floats:
    """Opposite pairs of draws, or with no pairs one draw."""
    noise = rng.standard_normal((max(pairs, 1), approximation.arrow.size))
    if not pairs:
        return approximation.mean(noise.T)
    settings = np.tile(approximation.setting, (pairs, 1))
    if approximation.predictor.shrunk and approximation.has_few_rows:
        # At one typical width every block fits a little noise, which no real draw does.
        chains = approximation.local_scales(pairs, rng)
        chains.run(5)
        settings = np.hstack([settings, chains.run(1)])
    return Factors(approximation, np.vstack([settings, settings]))(np.vstack([noise, -noise]))
