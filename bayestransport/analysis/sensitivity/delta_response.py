"""How the arm means respond to one known difference: a few exact nodes, interpolated by draw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.polynomial import chebyshev

from bayestransport.analysis.revisiting import covered
from bayestransport.core.arrays import CHUNK, NUMPY, Floats, slices
from bayestransport.effects.arm_means import Shift
from bayestransport.effects.result import Result
from bayestransport.effects.updates.delta import Component

# Doubling the nodes must move no mean by more than this share of its posterior SD.
_TOLERANCE = 0.01
_MOST_NODES = 65

type Means = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Response:
    """One interval's arm means when `component` is added to it with a known value."""

    result: Result
    uncertainty: str
    component: Component
    _known: dict[float, Floats] = field(default_factory=dict)

    def exact(self, values: Floats) -> Floats:
        """Means as values by draws by arms."""
        scenario = self.result.scenarios[self.uncertainty]
        if new := [value for value in dict.fromkeys(values.tolist()) if value not in self._known]:
            ones = np.ones((len(scenario.draws), 1)) * self.component.changes
            variants = [[*scenario.shifts, Shift(self.component, value * ones)] for value in new]
            means = scenario.standardize(variants, covered(self.result)[None]).means[:, :, 0]
            self._known.update(zip(new, means, strict=True))
        return np.array([self._known[value] for value in values.tolist()])

    def between(self, least: float, most: float) -> Means:
        """`exact` for values in a range, by Chebyshev interpolation wherever that converges."""
        middle, half, count = (least + most) / 2, (most - least) / 2, 5
        while half > 0 and count <= _MOST_NODES:
            nodes = np.cos(np.pi * (np.arange(count) / (count - 1))).round(14)
            means = self.exact(middle + half * nodes)
            coarse = self._interpolant(nodes[::2], means[::2])(nodes[1::2])
            error = np.abs(coarse - means[1::2]).max(axis=1)
            if (error <= _TOLERANCE * means[1::2].std(axis=1) + 1e-9 * means.std()).all():
                fine = self._interpolant(nodes, means)
                return lambda values: fine((values - middle) / half)
            count = 2 * count - 1
        return self.exact

    def _interpolant(self, nodes: Floats, means: Floats) -> Means:
        """A polynomial for each draw and arm, on a scale where the means are nearly straight."""
        lower, upper = self.result.request.quantity.bounds(self.result.description)
        is_curved = (
            self.component.scale == "link" and -np.inf < lower < means.min() <= means.max() < upper
        )
        straight = means
        if is_curved:
            straight = np.log((means - lower) / (upper - means if upper < np.inf else 1))
        degree = len(nodes) - 1
        to_series = np.linalg.inv(chebyshev.chebvander(nodes, degree))

        def at(values: Floats) -> Floats:
            found = np.tensordot(chebyshev.chebvander(values, degree) @ to_series, straight, 1)
            if is_curved:
                found = (upper - lower) * NUMPY.sigmoid(found) if upper < np.inf else np.exp(found)
            return np.asarray(found + lower if is_curved else found)

        return at


def in_chunks(means: Means, values: Floats, draws: int) -> Iterator[Floats]:
    """The means for a long grid, in bounded memory."""
    return (means(values[part]) for part in slices(len(values), CHUNK // draws))


def quantiles(effects: Floats, probability: float) -> Floats:
    """The lower limit, median and upper limit of each row, on the first axis.

    As `np.quantile`, which on a long grid takes several times longer than this sort.
    """
    ordered = np.sort(effects, axis=-1)
    ranks = np.array([1 - probability, 1, 1 + probability]) / 2 * (effects.shape[-1] - 1)
    below, above = (
        ordered[..., np.floor(ranks).astype(int)],
        ordered[..., np.ceil(ranks).astype(int)],
    )
    return np.asarray(np.moveaxis(below + (above - below) * (ranks % 1), -1, 0))
