"""Likelihoods of censored times. Neither spreads people over intervals for each draw."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayestransport.core.arrays import CHUNK, NUMPY, Floats, Integers, Ops, Tensor, slices
from bayestransport.core.design import Design
from bayestransport.core.threads import in_threads
from bayestransport.evidence.participants import Participants, distinct
from bayestransport.outcomes.base import Parameters
from bayestransport.outcomes.likelihoods.arms import by_record, padded_points
from bayestransport.outcomes.likelihoods.rows import Likelihood, Quadratic, RowByRow
from bayestransport.outcomes.outcome import Arms
from bayestransport.outcomes.protocols import Layout
from bayestransport.outcomes.survival.events import CAUSES, entry_of
from bayestransport.outcomes.survival.hazard import Timeline
from bayestransport.outcomes.survival.ties import untied

_TILE_DRAWS = 128


@dataclass(frozen=True, eq=False)
class Times:
    """Groups of `weight` people whose times end in one interval of one stratum (a study's arm).

    Those who enter late are also in a group of negative weight, which takes off the time before.

    Attributes
    ----------
    shape
        The log baseline hazard by stratum and interval; `position` is each group's row in it.
    earlier
        Intervals by intervals: the time spent in one before another starts.
    events, partial
        The group's share with an event, and its mean time in its last interval.
    """

    shape: Design
    earlier: Floats
    position: Integers
    weight: Floats
    events: Floats
    partial: Floats

    @classmethod
    def of(
        cls,
        people: Participants,
        group: Integers,
        first: Integers,
        layout: Layout,
        timeline: Timeline,
        part: str = "",
    ) -> "Times":
        stratum, one = distinct(people.study[first], people.arm[first])
        shape = timeline.design(layout, people.arm[first][one], people.study[first][one], part)
        interval, weight = timeline.interval(people.outcome), np.bincount(group, people.count)
        own = people.event == CAUSES[part], people.outcome - timeline.starts[interval]
        events, partial = (np.bincount(group, people.count * each) / weight for each in own)
        position = stratum * len(timeline.starts) + interval[first]
        return cls(shape, timeline.spent(timeline.starts).T, position, weight, events, partial)

    def take(self, rows: Any) -> "Times":
        return replace(
            self, **{n: getattr(self, n)[rows] for n in ("position", "weight", "events", "partial")}
        )

    def baseline(self, ops: Ops, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """Each group's log baseline hazard at its end, and its cumulative baseline hazard."""
        logs = self.shape.predict(coefficients)
        hazard = ops.exp(logs)
        before = (hazard.reshape((-1, self.earlier.shape[0])) @ self.earlier).reshape(hazard.shape)
        return logs[..., self.position], before[..., self.position] + hazard[
            ..., self.position
        ] * self.partial

    def by_interval(self, relative: Floats, coefficients: Floats) -> Any:
        """Expected events per person, as a sparse matrix of groups by rows of `shape`.

        `relative` is the groups' relative hazards by draw, over which this is averaged.
        """
        from scipy import sparse

        intervals = len(self.earlier)
        stratum, last = np.divmod(self.position, intervals)
        hazard = np.exp(self.shape.predict(coefficients)).reshape(len(coefficients), -1, intervals)
        expected = self.earlier.T[last]
        expected[np.arange(len(last)), last] = self.partial
        for number in np.unique(stratum):
            rows = stratum == number
            expected[rows] *= relative[:, rows].T @ hazard[:, number] / len(coefficients)
        columns = stratum[:, None] * intervals + np.arange(intervals)
        layout = columns.ravel(), np.arange(0, expected.size + 1, intervals)
        return sparse.csr_array(
            (expected.ravel(), *layout), shape=(len(last), len(self.shape.dense))
        )


@dataclass(frozen=True, eq=False)
class SurvivalRows(RowByRow):
    """People whose covariates are known."""

    design: Design
    times: Times

    def take(self, rows: Any) -> Self:
        return replace(self, design=self.design.take(rows), times=self.times.take(rows))

    def each(self, ops: Ops, coefficients: Tensor) -> Tensor:
        """The log likelihood per person."""
        eta, (last, cumulative) = (
            self.design.predict(coefficients),
            self.times.baseline(ops, coefficients),
        )
        return self.times.events * (eta + last) - ops.exp(eta) * cumulative

    def kernel(self, ops: Ops, coefficients: Tensor, given: Parameters) -> Tensor:
        return (self.each(ops, coefficients) * self.times.weight).sum(axis=-1)

    def evaluate(self, coefficients: Floats, given: Parameters) -> Floats:
        # Only an exponential is needed for each row and draw. The rest is summed beforehand.
        times, size = self.times, coefficients.shape[1]
        events = times.weight * times.events
        ended = np.bincount(times.position, events, len(times.shape.dense))
        slope = self.design.transposed_times(events, size)
        slope += times.shape.transposed_times(ended, size)

        def expected(draws: slice) -> Floats:
            own = coefficients[draws]
            hazard = np.exp(times.shape.predict(own))
            before = (hazard.reshape(-1, len(times.earlier)) @ times.earlier).reshape(hazard.shape)
            both, total = np.hstack([before, hazard]), np.zeros(len(own))
            for design, columns, exposure in self._tiles:
                eta = design.predict(own)
                total += np.vecdot(np.exp(eta, out=eta) @ exposure, both[:, columns])
            return total

        parts = in_threads(expected, list(slices(len(coefficients), _TILE_DRAWS)))
        return np.asarray(coefficients @ slope - np.concatenate(parts))

    @cached_property
    def _tiles(self) -> list[tuple[Design, Integers, Floats]]:
        """Rows that end in a few intervals: their design, and their weights on those intervals."""
        order, tiles = np.argsort(self.times.position, kind="stable"), []
        for rows in slices(len(order), CHUNK // 2 // _TILE_DRAWS):
            times = self.times.take(order[rows])
            columns = np.unique(times.position)
            weights = (times.position[:, None] == columns) * times.weight[:, None]
            exposure = np.hstack([weights, weights * times.partial[:, None]])
            columns = np.append(columns, columns + len(times.shape.dense))
            tiles.append((self.design.take(order[rows]), columns, exposure))
        return tiles

    def quadratic(self, coefficients: Floats, given: Parameters) -> Quadratic:
        size = coefficients.shape[1]
        shape, total = self.times.shape, []
        for rows in slices(len(self.design.dense), CHUNK // 2):
            design, times = self.design.take(rows), self.times.take(rows)
            expected = times.by_interval(
                np.exp(design.predict(coefficients)) * times.weight, coefficients
            )
            by_row, by_interval, events = (
                expected.sum(axis=1),
                expected.sum(axis=0),
                times.weight * times.events,
            )
            residuals = np.bincount(times.position, events, len(by_interval)) - by_interval
            gradient = design.transposed_times(events - by_row, size) + shape.transposed_times(
                residuals, size
            )
            cross = (design.matrix(size).T @ expected) @ shape.matrix(size)
            total.append(
                Quadratic(
                    gradient,
                    design.gram(by_row, size) + shape.gram(by_interval, size) + cross + cross.T,
                )
            )
        return sum(total[1:], total[0])

    def watched(self) -> tuple[Design, ...]:
        return self.design, self.times.shape


@dataclass(frozen=True, eq=False)
class SurvivalMixture(Likelihood):
    """Reconstructed patients, each averaged over the points of their `record`."""

    design: Design
    shares: Floats
    record: Integers
    times: Times

    def _terms(self, ops: Ops, coefficients: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        eta = by_record(self.design.predict(coefficients), self.shares)
        last, cumulative = self.times.baseline(ops, coefficients)
        relative = ops.exp(eta)[..., self.record, :]
        events = self.times.events[:, None]
        joint = (
            self.shares[self.record]
            * (1 + events * (relative - 1))
            * ops.exp(-relative * cumulative[..., None])
        )
        return joint, relative, last, cumulative

    def kernel(self, ops: Ops, coefficients: Tensor, given: Parameters) -> Tensor:
        joint, _, last, _ = self._terms(ops, coefficients)
        return ((ops.log(joint.sum(axis=-1)) + self.times.events * last) * self.times.weight).sum(
            axis=-1
        )

    @property
    def footprint(self) -> int:
        return len(self.record) * int(self.shares.shape[1])

    def quadratic(self, coefficients: Floats, given: Parameters) -> Quadratic:
        from scipy import sparse

        times, size, points = self.times, coefficients.shape[1], self.shares.shape[1]
        design, shape = self.design.matrix(size), times.shape.matrix(size)
        layout = (
            (self.record[:, None] * points + np.arange(points)).ravel(),
            np.arange(0, self.footprint + 1, points),
        )
        gradient, information = np.zeros(size), np.zeros((size, size))
        for draw in coefficients:
            joint, relative, _, cumulative = self._terms(NUMPY, draw)
            joint /= np.maximum(joint.sum(axis=1, keepdims=True), 1e-300)
            residuals = joint * (times.events[:, None] - relative * cumulative[:, None])
            scores = (
                sparse.csr_array((residuals.ravel(), *layout), shape=(len(joint), self.shares.size))
                @ design.toarray()
            )
            scores += shape[times.position].toarray() * times.events[:, None]
            scores -= (
                times.by_interval((joint * relative).sum(axis=1)[None], draw[None])
                @ shape.toarray()
            )
            # The scores' own spread estimates the information, and unlike the Hessian is never
            # negative.
            gradient += times.weight @ scores
            information += (scores.T * times.weight) @ scores
        return Quadratic(
            gradient / len(coefficients), sparse.csr_array(information / len(coefficients))
        )

    def watched(self) -> tuple[Design, ...]:
        return self.design, self.times.shape


def survival_rows(
    people: Participants, pattern: Integers, layout: Layout, timeline: Timeline, part: str = ""
) -> SurvivalRows:
    """One cause's rows: for each `pattern` in each interval, arm, study and cluster."""
    ends = timeline.interval(people.outcome)
    group, first = distinct(
        people.count < 0, pattern, people.arm, people.study, people.cluster, ends
    )
    design = layout.design_for(people.take(first), part)
    return SurvivalRows(design, Times.of(people, group, first, layout, timeline, part))


def with_entries(people: Participants, origin: float) -> tuple[Participants, Integers]:
    """A row for each person, then a negative one for each late entry; and whose each row is."""
    entry, size = entry_of(people), len(people)
    person = np.append(np.arange(size), np.flatnonzero(entry > origin))
    rows, is_entry = people.take(person), np.arange(len(person)) >= size
    rows = replace(
        rows,
        outcome=np.where(is_entry, entry[person], rows.outcome),
        event=np.where(is_entry, 0.0, rows.event),
        count=np.where(is_entry, -rows.count, rows.count),
    )
    return rows, person


def reconstructed(arms: Arms) -> Participants:
    """The patients of a table's arms, under the model's own arms and studies."""
    points, times = arms.points, arms.patients
    assert times is not None
    times = times.take(np.isin(times.record, points.record))
    _, first = distinct(points.record)
    record = np.searchsorted(points.record[first], times.record)
    return replace(
        times, arm=points.arm[first][record], study=points.study[first][record], record=record
    )


def survival_mixture(arms: Arms, layout: Layout, timeline: Timeline) -> Likelihood:
    design, shares, _ = padded_points(arms.points, layout)
    people = untied(reconstructed(arms))
    group, first = distinct(people.record, people.outcome, people.event)
    grouped = Times.of(people, group, first, layout, timeline)
    if shares.shape[1] == 1:
        return SurvivalRows(design.take(people.record[first]), grouped)
    return SurvivalMixture(design, shares, people.record[first], grouped)
