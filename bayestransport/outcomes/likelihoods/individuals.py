"""Likelihoods, on rows collapsed as far as the family allows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise, starmap
from operator import add
from typing import Any, Self

import numpy as np

from bayestransport.core.arrays import CHUNK, Floats, Integers, Ops, Tensor, slices
from bayestransport.core.design import Design
from bayestransport.core.single_precision import ops_for
from bayestransport.core.threads import in_threads
from bayestransport.outcomes.family import Family, Parameters
from bayestransport.outcomes.links import Link
from bayestransport.outcomes.protocols import Layout
from bayestransport.tables.participants import Participants, distinct

# Residuals are never taken to be smaller than this many outcome SDs, so that data without noise
# still have a proper posterior.
_LEAST_RESIDUAL = 1e-3
# Among very many rows, small counts over exposures within 5% of each other share their mean. That
# is exact for a Poisson, and changes the part of the likelihood beyond it by 2 parts in 10,000.
_MANY_ROWS, _SMALL_COUNT, _EXPOSURE_STEP = 10_000, 10, 0.05


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The log likelihood near a point, as gradient @ step - step @ information @ step / 2."""

    gradient: Floats
    information: Any  # sparse, or plain if the model has no groups

    def at(self, steps: Floats) -> Floats:
        """Its value at each row of `steps`."""
        return np.asarray(steps @ self.gradient - np.vecdot(steps, steps @ self._quickest) / 2)

    @cached_property
    def _quickest(self) -> Any:
        """A plain product is some ten times quicker for each entry than a sparse one."""
        own = self.information
        is_full = not isinstance(own, np.ndarray) and 10 * own.nnz > own.shape[0] ** 2
        return own.toarray() if is_full else own

    def __add__(self, other: "Quadratic") -> "Quadratic":
        return Quadratic(self.gradient + other.gradient, self.information + other.information)


class Likelihood(ABC):
    """One part of the evidence. Subclasses are frozen dataclasses.

    Their arrays, and those of their `Design` fields, become the data of the compiled PyMC model;
    their other fields are its structure.
    """

    # Whether the log likelihood is exactly quadratic, with no parameter but the coefficients.
    is_quadratic = False

    @abstractmethod
    def kernel(self, ops: Ops, coefficients: Tensor, given: Parameters) -> Tensor:
        """The log likelihood up to a constant, for NumPy or PyTensor.

        Coefficients lie on the last axis. The family's parameters are `given` by arm.
        """

    @abstractmethod
    def quadratic(self, coefficients: Floats, given: Parameters) -> Quadratic:
        """The gradient and expected information, averaged over a few draws (draws by size)."""

    @abstractmethod
    def watched(self) -> tuple[Design, ...]:
        """Linear combinations of the coefficients on which the likelihood depends."""

    @property
    def footprint(self) -> int:
        """Numbers worked through for one draw."""
        return len(self.watched()[0].dense)

    def evaluate(self, coefficients: Floats, given: Parameters) -> Floats:
        """`kernel` for many draws, in bounded memory and in the coefficients' precision."""
        ops, parts = ops_for(coefficients), list(slices(len(coefficients), CHUNK // self.footprint))
        return np.concatenate(
            in_threads(lambda s: self.kernel(ops, coefficients[s], of_draws(given, s)), parts)
        )


def of_draws(given: Parameters, draws: Any) -> Parameters:
    return {name: value[draws] if value.ndim > 1 else value for name, value in given.items()}


class Samplable(Likelihood):
    """A sum over the rows of its first `watched` design, which some of them can estimate."""

    @abstractmethod
    def curvatures(self, coefficients: Floats) -> Floats:
        """The size of each row's second derivative in its linear predictor, as draws by rows."""

    @abstractmethod
    def sampled(self, rows: Integers, times: Floats) -> Self:
        """The likelihood of some rows, each counted so many times."""

    @abstractmethod
    def within(self, columns: Integers) -> Self:
        """The same as a function of some coefficients, among which are all that it uses."""


class RowByRow(Likelihood):
    """A likelihood that is a sum over the rows of its design."""

    @abstractmethod
    def take(self, rows: Any) -> Self:
        """The likelihood of some rows."""

    def runs(self, longest: int) -> list[slice]:
        """The rows, in runs that are quick to evaluate together."""
        return list(slices(self.footprint, longest))

    def evaluate(self, coefficients: Floats, given: Parameters) -> Floats:
        # Square tiles read each row and each coefficient from memory the fewest times.
        ops, size = ops_for(coefficients), 4 * CHUNK // coefficients.itemsize
        draws = min(len(coefficients), max(128, size // self.footprint))

        def tile(rows: slice) -> Floats:
            part = self.take(rows)
            some = slices(len(coefficients), draws)
            logs = [part.kernel(ops, coefficients[s], of_draws(given, s)) for s in some]
            return np.concatenate(logs, dtype=float)

        longest = size // draws
        if len(coefficients) * self.footprint > 16 * size:  # then enough runs to share the cores
            longest = min(longest, max(256, self.footprint // 8))
        return np.asarray(sum(in_threads(tile, self.runs(longest))))


@dataclass(frozen=True, eq=False)
class Rows(RowByRow, Samplable):
    """Rows that each add `weight` times the family's kernel."""

    family: Family
    link: Link
    design: Design
    y: Floats
    weight: Floats
    arm: Integers
    offset: Floats | None = None
    spread: Floats | None = None

    def take(self, rows: Any) -> Self:
        own: dict[str, Any] = {name: getattr(self, name)[rows] for name in self.by_row_fields}
        return replace(self, design=self.design.take(rows), **own)

    def sampled(self, rows: Integers, times: Floats) -> Self:
        return replace(self.take(rows), weight=self.weight[rows] * times)

    def within(self, columns: Integers) -> Self:
        return replace(self, design=self.design.within(columns))

    def curvatures(self, coefficients: Floats) -> Floats:
        each = self.family.score_and_weight(self.link, self.eta(coefficients), self.y, {})[1]
        return each * self.weight

    @property
    def by_row_fields(self) -> list[str]:
        names = ("y", "weight", "arm", "offset", "spread")
        return [name for name in names if getattr(self, name) is not None]

    def runs(self, longest: int) -> list[slice]:
        """Each within one arm, if the rows come arm by arm."""
        changes = np.flatnonzero(np.diff(self.arm)) + 1
        return _runs(len(self.y), longest, changes[: self.arm.max()])

    def eta(self, coefficients: Tensor) -> Tensor:
        eta = self.design.predict(coefficients)
        return eta if self.offset is None else eta + self.offset

    def by_row(self, given: Parameters) -> dict[str, Tensor]:
        # One column for rows of one arm spares a special function at every row.
        is_one = isinstance(self.arm, np.ndarray) and self.arm.min() == self.arm.max()
        arm = self.arm[:1] if is_one else self.arm
        own = {name: value[..., arm] for name, value in given.items()}
        return own if self.spread is None else own | {"sigma": own["sigma"] * self.spread}

    def kernel(self, ops: Ops, coefficients: Tensor, given: Parameters) -> Tensor:
        each = self.family.kernel(
            ops, self.link, self.eta(coefficients), self.y, self.by_row(given)
        )
        return each @ self.weight if isinstance(each, np.ndarray) else (each * self.weight).sum(-1)

    def quadratic(self, coefficients: Floats, given: Parameters) -> Quadratic:
        size = coefficients.shape[1]

        def own(rows: slice) -> Quadratic:
            block = self.take(rows)
            score, curvature = np.empty((2, len(block.y)))
            for some in slices(len(block.y), CHUNK // len(coefficients)):
                part = block.take(some)
                both = self.family.score_and_weight(
                    self.link, part.eta(coefficients), part.y, part.by_row(given)
                )
                score[some], curvature[some] = (
                    values.mean(axis=0) * part.weight for values in both
                )
            return Quadratic(
                block.design.transposed_times(score, size), block.design.gram(curvature, size)
            )

        return reduce(add, in_threads(own, list(slices(len(self.y), CHUNK // 4))))

    def watched(self) -> tuple[Design, ...]:
        return (self.design,)


def _runs(length: int, longest: int, breaks: Integers) -> list[slice]:
    edges = np.union1d(np.arange(0, length, longest), np.append(breaks, length))
    return list(starmap(slice, pairwise(edges.tolist())))


def individual_rows(
    people: Participants, layout: Layout, family: Family, link: Link, part: str = ""
) -> Rows:
    """One row for each row of the data."""
    design = layout.design_for(people, part)
    offset = np.log(people.exposure) if (people.exposure != 1).any() else None
    return Rows(
        family, link, design, people.outcome, people.count, people.arm, offset, people.spread
    )


def collapse(
    people: Participants, keys: Sequence[Any], family: Family
) -> tuple[Integers, Floats, Floats, Floats]:
    """The fewest rows with the same likelihood, in an order that the data's order does not change.

    People may share a row if they share `keys`. Returns one of each row's people, and its outcome,
    weight and exposure.
    """
    if not family.pools_rows:
        exposure = people.exposure
        if len(people) > _MANY_ROWS and family.takes_exposure:
            step = np.round(np.log(exposure / exposure.max()) / _EXPOSURE_STEP) - 1
            exposure = np.where(people.outcome <= _SMALL_COUNT, step, exposure)
        group, first = distinct(*keys, people.outcome, exposure)
        weight = np.bincount(group, people.count)
        exposure = np.bincount(group, people.count * people.exposure) / weight
        return first, people.outcome[first], weight, exposure
    group, first = distinct(*keys)
    weight = np.bincount(group, people.count * people.exposure)
    y = np.bincount(group, people.count * people.outcome) / weight
    return first, y, weight, np.ones(len(first))


def collapsed_rows(
    people: Participants,
    pattern: Integers,
    layout: Layout,
    family: Family,
    link: Link,
    sd: float,
    part: str = "",
) -> Rows:
    """People's likelihood. `pattern` numbers the distinct covariates, and `sd` is the outcome's."""
    keys = people.arm, people.study, people.cluster, pattern
    first, y, weight, exposure = collapse(people, keys, family)
    has_offset = family.takes_exposure and not family.pools_rows
    # A part at a time, so that a million rows are never spread into columns twice over.
    parts = []
    for own in _runs(len(first), CHUNK, np.flatnonzero(np.diff(people.arm[first])) + 1):
        rows = individual_rows(people.take(first[own]), layout, family, link, part)
        offset = np.log(exposure[own]) if has_offset else None
        rows = replace(rows, y=y[own], weight=weight[own], offset=offset)
        parts.append(_factorized(rows, sd) if family.is_normal else rows)
    return _concatenate(parts)


def _factorized(rows: Rows, sd: float) -> Rows:
    """One Gaussian arm as its groups' means and a QR factor of what varies within them."""
    design, total = rows.design, rows.weight.sum()
    if rows.spread is not None:
        rows = replace(rows, weight=rows.weight / rows.spread**2, spread=None)
    group, first = distinct(rows.arm, *design.index, *(design.value != 0))
    sizes = np.bincount(group, rows.weight)
    table = np.column_stack([design.dense, rows.y])
    means = np.column_stack(
        [np.bincount(group, column * rows.weight) / sizes for column in table.T]
    )
    factor = np.zeros((1, table.shape[1]))
    factor[0, -1] = _LEAST_RESIDUAL * sd * np.sqrt(total)
    for part in slices(len(table), max(4096, 4 * table.shape[1])):
        within = (table[part] - means[group[part]]) * np.sqrt(rows.weight[part, None])
        factor = np.linalg.qr(np.vstack([factor, within]), mode="r")
    # Rescaled to equal weights that add up to the arm's size, each row is an ordinary observation.
    count = len(means) + len(factor)
    root, each = np.sqrt(sizes), total / count
    table = np.vstack([means * root[:, None], factor]) / np.sqrt(each)
    pad = ((0, 0), (0, len(factor)))
    index = np.pad(design.index[:, first], pad, mode="edge")
    value = np.pad(design.value[:, first] * root / np.sqrt(each), pad)
    design = design._replace(dense=table[:, :-1], index=index, value=value)
    return replace(
        rows,
        design=design,
        y=table[:, -1],
        weight=np.full(count, each),
        arm=np.full(count, rows.arm[0]),
    )


def _concatenate(parts: list[Rows]) -> Rows:
    designs = [part.design for part in parts]
    design = designs[0]._replace(
        dense=np.vstack([d.dense for d in designs]),
        index=np.hstack([d.index for d in designs]),
        value=np.hstack([d.value for d in designs]),
    )
    columns: Mapping[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in parts[0].by_row_fields
    }
    return replace(parts[0], design=design, **columns)
