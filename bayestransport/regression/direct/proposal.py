"""A proposal for the scales, close enough to their posterior that few draws are wasted.

A log scale has a long left tail and a steep right one. Each is first mapped to a normal score by
its own profile through the mode; a multivariate Student-t on the scores then takes up the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.regression.direct.quantile_map import QuantileMap
from bayestransport.regression.posterior.reweighting import Weights

_FREEDOM = 10
# How far from the mode a log scale may go: e^-20 is zero, and e^9 is past any proper posterior.
_REACH = (-20.0, 9.0)
_LEAST_FALL = 6.0
# A proposal whose weights are this efficient is adapted no further.
_GOOD = 0.75


class Unsuitable(Exception):
    """The direct engine cannot be trusted on this model. The message is the reason."""


@dataclass(frozen=True, eq=False)
class Proposal:
    mode: Floats
    quantiles: QuantileMap
    location: Floats
    factor: Floats

    @classmethod
    def adapt(
        cls,
        density: Callable[[Floats], Floats],
        mode: Floats,
        curvature: Floats,
        rng: np.random.Generator,
        rounds: int = 2,
    ) -> "Proposal":
        size = len(mode)
        quantiles = QuantileMap.of(
            [_profile(density, mode, j, curvature[j, j] ** -0.5) for j in range(size)]
        )
        root = np.sqrt(np.diag(curvature))
        covariance = np.linalg.inv(curvature) * np.outer(root, root)
        proposal = cls(mode, quantiles, np.zeros(size), np.linalg.cholesky(covariance))
        for _ in range(rounds):
            scores, settings, log_proposal = proposal.draw(200 + 50 * size, rng)
            weights = Weights.from_logs(density(settings) - log_proposal)
            # Leaning on the last estimate keeps a few heavy weights from collapsing the next.
            trust = weights.ess / (weights.ess + 10 * size)
            location = trust * (weights.values @ scores) + (1 - trust) * proposal.location
            spread = ((scores - location).T * weights.values) @ (scores - location)
            covariance = trust * spread + (1 - trust) * covariance
            proposal = replace(proposal, location=location, factor=np.linalg.cholesky(covariance))
            if weights.ess > _GOOD * len(settings):
                break
        return proposal

    @property
    def median(self) -> Floats:
        return np.asarray(self.axes[0])

    @property
    def axes(self) -> Floats:
        """The median, and then the setting one SD along each axis."""
        return self.quantiles(self.location + np.vstack([0 * self.location, self.factor.T]))[0]

    def draw(
        self, count: int, rng: np.random.Generator, shift: Floats | float = 0.0
    ) -> tuple[Floats, Floats, Floats]:
        """Scores, their settings, and the settings' log density up to a constant.

        Each draw may be centred elsewhere, by a `shift` along the `axes`.
        """
        size = len(self.mode)
        white = rng.standard_normal((count, size)) / np.sqrt(
            rng.chisquare(_FREEDOM, (count, 1)) / _FREEDOM
        )
        scores = self.location + (white + shift) @ self.factor.T
        log_density = -(_FREEDOM + size) / 2 * np.log1p((white**2).sum(axis=1) / _FREEDOM)
        return scores, *self._mapped(scores, log_density)

    def at(self, normal: Floats) -> tuple[Floats, Floats]:
        """Settings and their log density, with standard `normal` draws in place of the t's."""
        return self._mapped(self.location + normal @ self.factor.T, -(normal**2).sum(axis=1) / 2)

    def _mapped(self, scores: Floats, log_density: Floats) -> tuple[Floats, Floats]:
        settings, slopes = self.quantiles(scores)
        inside = np.clip(settings, self.mode + _REACH[0], self.mode + _REACH[1])
        log_density = np.where((inside == settings).all(axis=1), log_density, np.inf)
        return inside, log_density - np.log(slopes).sum(axis=1)


def _profile(
    density: Callable[[Floats], Floats], mode: Floats, unknown: int, sd: float
) -> tuple[Floats, Floats]:
    """A grid for one unknown, and the log density on it with the others held at the mode."""
    left, right = (np.arcsinh(np.clip(reach, -40 * sd, 40 * sd) / sd) for reach in _REACH)
    grid = mode[unknown] + sd * np.sinh(np.linspace(left, right, 49))
    settings = np.tile(mode, (len(grid), 1))
    settings[:, unknown] = grid
    logs = density(settings)
    if not np.max(logs[[0, -1]]) < np.max(logs) - _LEAST_FALL:
        raise Unsuitable("a scale's prior is too vague for its posterior to have an end")
    return grid, logs
