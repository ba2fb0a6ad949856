"""A score or a share between two bounds, which people may also sit on.

Between the bounds it is a beta. Each bound that somebody reached has a predictor of its own, which
is added to the first. So whatever raises the score also leads to the upper bound and away from the
lower one, unless the data say otherwise.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayestransport.core.arrays import NUMPY, Elementwise, Floats, Integers, Ops, Tensor
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.single_precision import like
from bayestransport.outcomes.binomial import FAMILY as BINOMIAL
from bayestransport.outcomes.family import Family, Nuisance, Parameters
from bayestransport.outcomes.likelihoods.individuals import (
    Likelihood,
    Rows,
    collapse,
    collapsed_rows,
    individual_rows,
)
from bayestransport.outcomes.likelihoods.point_masses import PointMasses
from bayestransport.outcomes.likelihoods.pointwise import Pointwise
from bayestransport.outcomes.likelihoods.published_means import means_of_parts
from bayestransport.outcomes.links import Link, over_normal
from bayestransport.outcomes.outcome import Arms, Outcome, Part, Rule
from bayestransport.outcomes.protocols import Function, Given, Layout
from bayestransport.tables.participants import Participants

# Each bound's predictor is the log odds of not sitting on it, less the first with this sign.
_PARTS, _SIGNS = ("above_lower", "below_upper"), (1.0, -1.0)
# The width of their priors, as a share of the first's.
_DEPARTURE = 1 / 3
# A score within this share of the range from a bound is on it, but for rounding error.
_ROUNDING = 1e-9


class Beta(Family):
    """Strictly between the bounds. A `mean` is the share of the way from the lower to the upper."""

    name = "beta"
    links = ("logit",)

    def __init__(self, bounds: tuple[float, float]) -> None:
        self.mean_range, self.lower, self.width = bounds, bounds[0], bounds[1] - bounds[0]

    def __repr__(self) -> str:
        return f"Beta({self.mean_range})"

    def share(self, y: Tensor) -> Tensor:
        return (y - self.lower) / self.width

    def nuisances(self, outcome_sd: float) -> tuple[Nuisance, ...]:
        meaning = "precision: a share's variance is mean (1 - mean) / (1 + precision)"
        prior = {"mu": 2.0, "sigma": 2.0}
        return (Nuisance("precision", meaning, "LogNormal", prior, by_arm=True),)

    def kernel(self, ops: Ops, link: Link, eta: Tensor, y: Tensor, given: Parameters) -> Tensor:
        precision, share = given["precision"], self.share(y)
        up = like(precision, eta) * ops.sigmoid(eta)
        down = like(precision, eta) - up
        ways = like(ops.gammaln(precision), eta) - ops.gammaln(up) - ops.gammaln(down)
        return ways + up * ops.log(share) + down * ops.log1p(-share)

    def constant(self, y: Floats) -> Floats:
        return np.asarray(-np.log(self.width * self.share(y) * (1 - self.share(y))))

    def variance(self, mean: Floats, given: Parameters) -> Floats:
        return np.asarray(self.width**2 * mean * (1 - mean) / (1 + given["precision"]))

    def score_and_weight(
        self, link: Link, eta: Floats, y: Floats, given: Parameters
    ) -> tuple[Floats, Floats]:
        up, down = (given["precision"] * NUMPY.sigmoid(side) for side in (eta, -eta))
        slope = up * down / given["precision"]
        score = slope * (link.forward(self.share(y)) - _digamma(up) + _digamma(down))
        # The trigamma function to within 2%, which is enough for a proposal and far quicker.
        trigammas = sum(side**-2 + 1 / (side + 0.55) for side in (up, down))
        return score, slope**2 * trigammas

    def pymc(self, mean: Tensor, given: Parameters) -> tuple[str, dict[str, Tensor]]:
        return "Beta", {"mu": mean, "nu": given["precision"]}

    def scipy(self, stats: Any, mean: Floats, given: Parameters) -> Any:
        up, down = mean * given["precision"], (1 - mean) * given["precision"]
        return stats.beta(up, down, self.lower, self.width)


def _digamma(x: Floats) -> Floats:
    """To 1e-7, from its series six steps above x. Importing SciPy's takes as long as a fit."""
    z = x + 6
    square, below = 1 / (z * z), sum(1 / (x + step) for step in range(6))
    return np.asarray(np.log(z) - 0.5 / z - square * (1 / 12 - square / 120) - below)


@dataclass(frozen=True, eq=False)
class Bounded(Outcome):
    """`reached` lists the bounds that somebody sits on, as 0 for the lower and 1 for the upper."""

    bounds: tuple[float, float] = (0.0, 1.0)
    reached: tuple[int, ...] = ()

    name = "beta"
    links = ("logit",)
    modelled = "share of the range"
    needs = ("bounds",)
    method = (
        "The outcome was taken as a share of its range, with a beta distribution between the "
        "bounds and a separate chance for any bound that people reached."
    )

    @property
    def mean_range(self) -> tuple[float, float]:
        return self.bounds

    @property
    def _between(self) -> Beta:
        return Beta(self.bounds)

    def for_column(self, column: pd.Series) -> Self:
        ends = np.asarray(self.bounds)
        if not (ends.shape == (2,) and ends.dtype.kind in "iuf" and 0 < ends[1] - ends[0] < np.inf):
            raise BayesTransportError(
                f"bounds={self.bounds!r} must be the least and the greatest possible score, as in "
                "(0, 100)."
            )
        return replace(self, bounds=(float(ends[0]), float(ends[1])))

    def read(self, role: str, column: pd.Series) -> Floats:
        y = super().read(role, column)
        for bound in self.bounds:
            y[np.abs(y - bound) <= _ROUNDING * self._between.width] = bound
        return y

    def rules(self, people: Participants) -> Iterator[Rule]:
        y, (lower, upper) = people.outcome, self.bounds
        yield Rule("outcome", y, (y < lower) | (y > upper), f"within bounds=({lower:g}, {upper:g})")
        is_on = np.isin(y, self.bounds)
        yield Rule("outcome", y, is_on & is_on.all(), "between the bounds in some rows")

    def _reached(self, people: Participants) -> tuple[int, ...]:
        """The rarer first, so that turning the scale round changes nothing."""
        counts = [people.count @ (people.outcome == bound) for bound in self.bounds]
        return tuple(int(side) for side in np.argsort(counts) if counts[side])

    def predictors(self, people: Participants, link: str) -> tuple[Part, ...]:
        y = people.outcome
        inside = (~np.isin(y, self.bounds)).astype(float)
        parts = [Part("", link, self._between.share(y) * inside, inside)]
        odds = people.count @ parts[0].amount / (people.count @ (inside - parts[0].amount))
        for side in self._reached(people):
            # Its odds are those of passing the bound, over what the first predictor gives.
            is_on = y == self.bounds[side]
            passes = ~is_on / odds ** _SIGNS[side]
            parts.append(Part(_PARTS[side], link, passes, passes + is_on, _DEPARTURE))
        return tuple(parts)

    def learn(
        self, people: Participants, published: Sequence[Arms], layout: Layout, *, flexible: bool
    ) -> Self:
        return replace(self, reached=self._reached(people))

    def nuisances(self, outcome_sd: float) -> tuple[Nuisance, ...]:
        return self._between.nuisances(outcome_sd)

    def likelihoods(
        self, people: Participants, pattern: Integers, layout: Layout, link: Link, sd: float
    ) -> tuple[Likelihood, ...]:
        parts = []
        for side in self.reached:
            passes = people.outcome != self.bounds[side]
            keys = people.arm, people.study, people.cluster, pattern
            first, y, count, _ = collapse(replace(people, outcome=1.0 * passes), keys, BINOMIAL)
            merged = replace(people.take(first), outcome=y, count=count)
            parts.append(_passing(merged, side, layout, link))
            people, pattern = people.take(passes), pattern[passes]
        return collapsed_rows(people, pattern, layout, self._between, link, sd), *parts

    @property
    def takes_published_means(self) -> bool:
        return True

    def published_likelihood(self, arms: Arms, layout: Layout, link: Link) -> Likelihood:
        parts = [_PARTS[side] for side in self.reached]
        return means_of_parts(arms.points, self, parts, layout, link)

    def pointwise(self, people: Participants, layout: Layout, link: Link) -> Pointwise:
        masses = tuple((self.bounds[s], _passing(people, s, layout, link)) for s in self.reached)
        rest = individual_rows(people, layout, self._between, link)
        return PointMasses(people, layout, link, masses, rest)

    def misfit(self, people: Participants, layout: Layout, link: Link, coefficients: Floats) -> str:
        people = people.take(~np.isin(people.outcome, self.bounds))
        mean = link.inverse(NUMPY, layout.design_for(people).predict(coefficients))
        gaps = self._between.share(people.outcome) - mean
        total, squares = (np.bincount(people.arm, people.count * gaps**k) for k in (1, 2))
        if (np.abs(total) <= 2 * np.sqrt(squares)).all():
            return ""
        return (
            "has a shape for which a beta misses the arms' own means. If scores on a bound were "
            "moved off it, put them back. Otherwise give the Trial family='ordinal' or 'gaussian'."
        )

    def mean(self, given: Given, eta: Tensor, arm: int) -> Tensor:
        def between(first: Tensor) -> Tensor:
            return self._between.lower + self._between.width * given.ops.sigmoid(first)

        return self._mixed(given, eta, between, self.bounds).clip(*self.bounds)

    def expectation(self, given: Given, eta: Floats, arm: int, function: Function) -> Floats:
        def between(first: Floats) -> Floats:
            return function.under(self._between, given.link, first, given.nuisances(arm))

        ends = {side: function.at(np.array([self.bounds[side]])) for side in self.reached}
        return np.asarray(self._mixed(given, eta, between, ends))

    def over(self, given: Given, eta: Floats, exposure: Floats) -> Floats:
        return eta

    def possible(self, y: Floats) -> Floats:
        return np.linspace(*self.bounds, len(y))

    def _mixed(self, given: Given, eta: Tensor, between: Elementwise, ends: Any) -> Tensor:
        """The average of a value that is `ends` on the bounds, and `between` elsewhere."""

        def in_cluster(first: Tensor) -> Tensor:
            value = between(first)
            for part, side in reversed(list(enumerate(self.reached, 1))):
                own = eta[part] + _SIGNS[side] * first
                sd = given.sd_of(f"{_PARTS[side]}_cluster_effect")
                value = ends[side] + given.link.mean(given.ops, own, sd) * (value - ends[side])
            return value

        first = eta[0] if self.reached else eta
        return over_normal(in_cluster, first, given.sd_of("cluster_effect"))


def _passing(people: Participants, side: int, layout: Layout, link: Link) -> Rows:
    rows = individual_rows(people, layout, BINOMIAL, link, _PARTS[side])
    return replace(rows, design=rows.design.plus(layout.design_for(people), _SIGNS[side]))


OUTCOME = Bounded()
