"""Likelihoods of published arms: the individual model, averaged over each arm's covariates."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayestransport.core.arrays import NUMPY, Floats, Ops, Tensor
from bayestransport.core.design import Design
from bayestransport.evidence.participants import Participants, distinct
from bayestransport.outcomes.base import Parameters
from bayestransport.outcomes.likelihoods.rows import Likelihood, Quadratic
from bayestransport.outcomes.links import Link
from bayestransport.outcomes.protocols import Layout

# Added to a chance, so that one which underflows still has a log.
_TINY = 1e-300


def padded_points(
    points: Participants, layout: Layout, part: str = ""
) -> tuple[Design, Floats, Participants]:
    """A design with equally many points per record, the points' shares, and the records."""
    record, first = distinct(points.record)
    sizes = np.bincount(record)
    slots = np.arange(sizes.max())
    rows = np.argsort(record, kind="stable")[
        (np.cumsum(sizes) - sizes)[:, None] + np.minimum(slots, sizes[:, None] - 1)
    ]
    people = points.count[rows] * (slots < sizes[:, None])
    design = layout.design_for(points, part)
    records = replace(points.take(first), count=people.sum(axis=1))
    return design.take(rows.ravel()), people / records.count[:, None], records


def by_record(values: Tensor, shares: Tensor) -> Tensor:
    """Split a last axis of points into records by points."""
    return values.reshape(
        (*(values.shape[axis] for axis in range(values.ndim - 1)), shares.shape[0], shares.shape[1])
    )


@dataclass(frozen=True, eq=False)
class Averaged(Likelihood):
    """A likelihood of the records' means."""

    link: Link
    design: Design
    shares: Floats

    def average(self, at_points: Tensor) -> Tensor:
        return (by_record(at_points, self.shares) * self.shares).sum(axis=-1)

    def means(self, ops: Ops, coefficients: Tensor) -> Tensor:
        return self.average(self.link.inverse(ops, self.design.predict(coefficients)))

    @abstractmethod
    def score_and_information(self, coefficients: Floats, given: Parameters) -> tuple[Floats, Any]:
        """At one draw: the slope in the means, and the expected curvature as a sparse matrix."""

    def quadratic(self, coefficients: Floats, given: Parameters) -> Quadratic:
        from scipy import sparse

        matrix = self.design.matrix(coefficients.shape[1])
        layout = (
            np.arange(self.shares.size),
            np.arange(0, self.shares.size + 1, self.shares.shape[1]),
        )
        total = None
        for draw in coefficients:
            eta = self.design.predict(draw)
            slopes = self.link.slope(eta, self.link.inverse(NUMPY, eta)) * self.shares.ravel()
            jacobian = sparse.csr_array((slopes, *layout)) @ matrix
            score, information = self.score_and_information(draw, given)
            part = Quadratic(
                score @ jacobian / len(coefficients),
                (jacobian.T @ information @ jacobian / len(coefficients)).tocsr(),
            )
            total = part if total is None else total + part
        assert total is not None
        return total

    def watched(self) -> tuple[Design, ...]:
        return (self.design,)


@dataclass(frozen=True, eq=False)
class ArmTotals(Averaged):
    """Each arm's observed mean `y`. Its `weight` is its people, exposure or precision."""

    y: Floats
    weight: Floats

    @abstractmethod
    def gap_and_variance(self, coefficients: Floats, given: Parameters) -> tuple[Floats, Floats]:
        """At one draw: `y` less its mean, and its variance times `weight`."""

    def score_and_information(self, coefficients: Floats, given: Parameters) -> tuple[Floats, Any]:
        from scipy import sparse

        gap, variance = self.gap_and_variance(coefficients, given)
        precision = self.weight / np.maximum(variance, _TINY**0.5)
        return gap * precision, sparse.diags_array(precision)


class ArmMeans(ArmTotals):
    @property
    def is_quadratic(self) -> bool:  # type: ignore[override]
        return self.link.name == "identity"

    def kernel(self, ops: Ops, coefficients: Tensor, given: Parameters) -> Tensor:
        return -((self.y - self.means(ops, coefficients)) ** 2 * self.weight).sum(axis=-1) / 2

    def gap_and_variance(self, coefficients: Floats, given: Parameters) -> tuple[Floats, Floats]:
        return self.y - self.means(NUMPY, coefficients), np.ones(len(self.y))


class ArmRisks(ArmTotals):
    def _chances(self, ops: Ops, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """Of an event and of none, each on its own: one less the other would round to zero."""
        eta = self.design.predict(coefficients)
        both = self.link.inverse(ops, eta), self.link.complement(ops, eta)
        return self.average(both[0]) + _TINY, self.average(both[1]) + _TINY

    def kernel(self, ops: Ops, coefficients: Tensor, given: Parameters) -> Tensor:
        event, none = self._chances(ops, coefficients)
        return ((self.y * ops.log(event) + (1 - self.y) * ops.log(none)) * self.weight).sum(axis=-1)

    def gap_and_variance(self, coefficients: Floats, given: Parameters) -> tuple[Floats, Floats]:
        event, none = self._chances(NUMPY, coefficients)
        return self.y * none - (1 - self.y) * event, event * none


class ArmRates(ArmTotals):
    def kernel(self, ops: Ops, coefficients: Tensor, given: Parameters) -> Tensor:
        means = self.means(ops, coefficients)
        return ((self.y * ops.log(means) - means) * self.weight).sum(axis=-1)

    def gap_and_variance(self, coefficients: Floats, given: Parameters) -> tuple[Floats, Floats]:
        means = self.means(NUMPY, coefficients)
        return self.y - means, means


def arm_totals(points: Participants, family: str | None, layout: Layout, link: Link) -> ArmTotals:
    """The likelihood of a table of events or counts, or with no `family` of means."""
    design, shares, records = padded_points(points, layout)
    y = records.outcome / records.exposure
    if family is None:
        return ArmMeans(link, design, shares, y, records.se**-2.0)
    kind = {"binomial": ArmRisks, "poisson": ArmRates}[family]
    return kind(link, design, shares, y, records.count * records.exposure)
