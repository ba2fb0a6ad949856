"""The expectation of a function of the outcome, tabulated over the predictor and the parameters.

The table lies on a fixed lattice and is filled as it is needed, so every draw, arm and shift reads
the same numbers. Each entry sums over thousands of outcomes, which resolves kinks and steps.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayestransport.core.arrays import NUMPY, Floats
from bayestransport.core.errors import BayesTransportError
from bayestransport.outcomes.family import Family, Parameters
from bayestransport.outcomes.links import Link

CLUSTER_SD = "cluster_sd"
# Nodes of the linear predictor: in a block, in one SD of the outcome, and at most in one call.
_BLOCK, _PER_SD, _MOST_NODES = 32, 16, 4096
# The lattice's step in the log of each parameter.
_STEPS = {"sigma": 0.08, "shape": 0.16, "tail": 0.3, "extra_sd": 0.2, CLUSTER_SD: 0.2}
_STEPS["precision"] = _STEPS["shape"]
# Equal steps between an outcome's bounds.
_BINS = 1000
_COUNTS = 8192
# Residuals in units of the spread: dense in the middle, and far enough out for a Student t.
_EVEN = np.linspace(-1, 1, 4097)
_RESIDUALS = np.unique(np.floor(1024 * np.sinh(3 * _EVEN + 13 * _EVEN**9)) + 0.5) / 1024

type Node = tuple[tuple[str, float], ...]


def apply(function: Callable[..., Any], *arguments: Floats) -> Floats:
    """A user's function at each element, whether or not it takes arrays. NaN where undefined."""
    flat = [np.array(a, dtype=float).ravel() for a in np.broadcast_arrays(*arguments)]
    shape = np.broadcast_shapes(*(np.shape(argument) for argument in arguments))

    def one(*numbers: float) -> float:
        try:
            return float(function(*numbers))
        except (ValueError, ArithmeticError):
            return math.nan
        except TypeError as error:
            raise BayesTransportError(
                f"The function must give one number for the arguments {numbers}, but: {error}"
            ) from error

    with np.errstate(all="ignore"):
        try:
            values = np.asarray(function(*(column.copy() for column in flat)), dtype=float)
            if values.shape == flat[0].shape:
                return values.reshape(shape)
        except (TypeError, ValueError, AttributeError):
            pass  # It is written for single numbers.
        if len(flat) > 1:
            return np.array(list(map(one, *(c.tolist() for c in flat)))).reshape(shape)
        codes, seen = pd.factorize(flat[0])
        return np.asarray(np.array(list(map(one, seen.tolist())))[codes].reshape(shape))


@dataclass(frozen=True, eq=False)
class PredictiveTable:
    function: Callable[[Any], Any]
    family: Family
    link: Link
    blocks: dict[tuple[Node, float, int], Floats] = field(default_factory=dict)

    def at(self, eta: Floats, given: dict[str, Floats]) -> Floats:
        """At draws by points, given a column for each parameter and for any `CLUSTER_SD`."""
        typical = {name: float(np.median(values)) for name, values in given.items()}
        spread = self._spread(float(eta.max()), typical)
        step = _power_of_two(max(spread / _PER_SD, 2 * float(np.ptp(eta)) / _MOST_NODES))
        if CLUSTER_SD in given:
            step = max(step, _power_of_two(float(given[CLUSTER_SD].max()) / 256))
            given = given | {CLUSTER_SD: np.maximum(given[CLUSTER_SD], step)}
        reach = eta.min(axis=1), eta.max(axis=1) + 2 * step
        starts, ends = ((end / step // _BLOCK).astype(np.int64) for end in reach)
        first, last = int(starts.min()), int(ends.max())
        nodes, corners, weights = _stencil(given, len(eta))
        # A node needs only the stretch that its own draws reach, which a wide prior keeps short.
        table = np.zeros((len(nodes), (last - first + 1) * _BLOCK))
        least, most = np.full(len(nodes), last), np.full(len(nodes), first)
        np.minimum.at(least, corners, np.broadcast_to(starts, corners.shape))
        np.maximum.at(most, corners, np.broadcast_to(ends, corners.shape))
        for row, node, low, high in zip(table, nodes, least.tolist(), most.tolist(), strict=True):
            stretch = slice((low - first) * _BLOCK, (high - first + 1) * _BLOCK)
            row[stretch] = self._span(node, step, low, high)
        place = eta / step - first * _BLOCK
        left = place.astype(np.intp)
        place -= left
        if eta.shape[1] > table.shape[1] / 4:  # Many points: make each draw's own row first.
            table = np.einsum("cd,cdg->dg", weights, table[corners])
            corners, weights = np.arange(len(eta))[None], np.ones((1, len(eta)))
        values = np.zeros(eta.shape)
        for corner, weight in zip(corners, weights, strict=True):
            index = left + corner[:, None] * table.shape[1]
            below = table.take(index)
            values += weight[:, None] * (below + place * (table.take(index + 1) - below))
        return values

    def _spread(self, eta: float, given: dict[str, float]) -> float:
        """Roughly the outcome's SD on the link scale."""
        if self.link.name == "identity":
            return given["sigma"]
        if self.link.name == "logit":
            return 0.5
        mean = np.exp(np.clip(eta, -30, 30))
        return min(float(np.sqrt(self.family.variance(mean, given)) / mean), 0.5)

    def _span(self, node: Node, step: float, first: int, last: int) -> Floats:
        for block in range(first, last + 1):
            if (node, step, block) not in self.blocks:
                self.blocks[node, step, block] = self._block(dict(node), step, block)
        return np.concatenate([self.blocks[node, step, b] for b in range(first, last + 1)])

    def _block(self, given: dict[str, float], step: float, block: int) -> Floats:
        if (sd := given.pop(CLUSTER_SD, None)) is not None:
            reach = math.ceil(7 * sd / step / _BLOCK)
            kernel = np.exp(
                -((np.arange(-reach * _BLOCK, reach * _BLOCK + 1) * step / sd) ** 2) / 2
            )
            within = self._span(tuple(given.items()), step, block - reach, block + reach)
            return np.convolve(within, kernel / kernel.sum(), "valid")
        eta: Floats = (block * _BLOCK + np.arange(_BLOCK, dtype=np.float64))[:, None] * step
        with np.errstate(all="ignore"):
            y, chance = self._outcomes(eta, given)
            values = apply(self.function, y)
        undefined = ~np.isfinite(values)
        if undefined.any():
            if (undefined * chance).sum(axis=-1).max() > 1e-6:
                worst = np.broadcast_to(y, np.broadcast_shapes(y.shape, chance.shape))
                raise BayesTransportError(
                    "Expected's function is not finite at an outcome of "
                    f"{worst.flat[np.argmax(undefined * chance)]:.4g}, which the "
                    f"{self.family.name} family allows. Define it there, or use another family."
                )
            values[undefined] = 0
        return np.asarray((values * chance).sum(axis=-1))

    def _outcomes(self, eta: Floats, given: dict[str, float]) -> tuple[Floats, Floats]:
        """Outcomes, and their chances at each `eta`."""
        if self.family.discrete:
            return self._counts(eta, given)
        return (self._bounded if self.link.name == "logit" else self._amounts)(eta, given)

    def _bounded(self, eta: Floats, given: dict[str, float]) -> tuple[Floats, Floats]:
        """By the distribution function, because the density may have no limit at a bound."""
        from scipy import stats

        edges = np.linspace(*self.family.mean_range, _BINS + 1)
        mean = self.link.inverse(NUMPY, np.clip(eta, -30, 30))
        below = self.family.scipy(stats, mean, given).cdf(edges)
        return (edges[1:] + edges[:-1]) / 2, np.diff(below)

    def _amounts(self, eta: Floats, given: dict[str, float]) -> tuple[Floats, Floats]:
        """On the link scale an outcome is the predictor plus a residual that does not vary."""
        residuals = _RESIDUALS * _power_of_two(self._spread(0.0, given))
        y = self.link.inverse(NUMPY, residuals)
        chance = self._density(np.zeros(1), y, given) * self.link.slope(residuals, y)
        chance = np.nan_to_num(chance * np.gradient(residuals), posinf=0)
        kept = chance > 1e-18
        return self.link.inverse(NUMPY, eta + residuals[kept]), chance[kept] / chance.sum()

    def _counts(self, eta: Floats, given: dict[str, float]) -> tuple[Floats, Floats]:
        """Every small count, and large ones in steps of 0.1% or less."""
        eta = np.clip(eta, -300, 40)
        least, most = np.exp(eta[[0, -1], 0])
        variance = float(self.family.variance(most, given))
        reach = 10 * math.sqrt(variance) + 40 * variance / most
        low, high = max(least - reach, 0) + 1, most + reach
        if high * math.log(high / low) < _COUNTS - 1:  # then those steps would skip none
            y = np.arange(round(low) - 1.0, round(high))
        else:
            y = np.unique(np.round(np.geomspace(low, high, _COUNTS)) - 1)
        chance = self._density(eta, y, given) * np.gradient(y)
        return y, chance / chance.sum(axis=1, keepdims=True)

    def _density(self, eta: Floats, y: Floats, given: dict[str, float]) -> Floats:
        family = self.family
        return np.asarray(
            np.exp(family.kernel(NUMPY, self.link, eta, y, given) + family.constant(y))
        )


@dataclass(frozen=True, eq=False)
class Tabulated:
    """A function of the outcome, with a table for each family that it has met."""

    function: Callable[[Any], Any]
    tables: dict[tuple[str, tuple[float, float]], PredictiveTable] = field(default_factory=dict)

    def at(self, outcomes: Floats) -> Floats:
        values = apply(self.function, outcomes)
        if not (finite := np.isfinite(values)).all():
            raise BayesTransportError(
                f"Expected's function is not finite at the outcome {outcomes[~finite][0]:g}. "
                "Define it for every outcome in the source."
            )
        return values

    def under(
        self, family: Family, link: Link, eta: Floats, given: Parameters, sd: Floats | None = None
    ) -> Floats:
        table = PredictiveTable(self.function, family, link)
        table = self.tables.setdefault((family.name, family.mean_range), table)
        clusters = {} if sd is None else {CLUSTER_SD: np.broadcast_to(sd, (len(eta), 1))}
        return table.at(eta, {**given, **clusters})


def _power_of_two(value: float) -> float:
    return float(2.0 ** math.floor(math.log2(value)))


def _stencil(given: dict[str, Floats], draws: int) -> tuple[list[Node], Any, Floats]:
    """Cubic interpolation: the lattice's nodes, and by corner and draw a node and its weight."""
    axes = []
    for name, values in given.items():
        below, t = np.divmod(np.log(values[:, 0]) / _STEPS[name], 1)
        offsets = (-1, 0, 1, 2)
        axes.append(
            [(below + k, math.prod((t - j) / (k - j) for j in offsets if j != k)) for k in offsets]
        )
    corners = list(itertools.product(*axes))
    places = np.array([[np.zeros(draws), *(place for place, _ in c)] for c in corners])
    weights = np.array([math.prod((w for _, w in c), start=np.ones(draws)) for c in corners])
    places = places.transpose(0, 2, 1).reshape(len(corners) * draws, -1)
    keys = places @ 4096.0 ** np.arange(places.shape[1])
    _, first, index = np.unique(keys, return_index=True, return_inverse=True)
    nodes = [
        tuple((name, math.exp(k * _STEPS[name])) for name, k in zip(given, row[1:], strict=True))
        for row in places[first].tolist()
    ]
    return nodes, index.reshape(len(corners), draws), weights
