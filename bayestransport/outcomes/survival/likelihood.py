"""Likelihoods of censored times. Neither spreads people over intervals for each draw."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayestransport.core.arrays import NUMPY, Floats, Integers, Ops, Tensor, slices
from bayestransport.core.design import Design
from bayestransport.core.threads import in_threads
from bayestransport.outcomes.family import Parameters
from bayestransport.outcomes.likelihoods.arms import by_record, padded_points
from bayestransport.outcomes.likelihoods.individuals import Likelihood, Quadratic, Samplable
from bayestransport.outcomes.outcome import Arms
from bayestransport.outcomes.protocols import Layout
from bayestransport.outcomes.survival.events import CAUSES, entry_of
from bayestransport.outcomes.survival.hazard import Timeline
from bayestransport.outcomes.survival.ties import untied
from bayestransport.tables.participants import Participants, distinct

_TILE_DRAWS, _TILE_ROWS = 128, 512
# An arm's reconstructed times are cut into at least this many runs.
_RUNS = 12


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

    def hazards(self, coefficients: Floats) -> Floats:
        """The baseline hazard, as draws by strata by intervals."""
        logs = self.shape.predict(coefficients)
        return np.asarray(np.exp(logs).reshape(len(logs), -1, len(self.earlier)))

    def spent(self) -> Floats:
        """Each group's time in each interval."""
        last = self.position % len(self.earlier)
        spent = self.earlier.T[last]
        spent[np.arange(len(last)), last] = self.partial
        return spent

    def strata(self) -> Iterator[tuple[int, Integers]]:
        """Each stratum's groups in the order of their times, a few at once."""
        order = np.argsort(self.position, kind="stable")
        stratum = self.position[order] // len(self.earlier)
        for own in np.split(order, np.flatnonzero(np.diff(stratum)) + 1):
            for rows in slices(len(own), _TILE_ROWS):
                yield int(self.position[own[0]]) // len(self.earlier), own[rows]


class _Tile(NamedTuple):
    """Some rows of one stratum.

    Attributes
    ----------
    spent
        Their people's time in each interval.
    ends, weights
        The few intervals in which they end, and their people and time there.
    """

    stratum: int
    rows: Integers
    design: Design
    spent: Floats
    ends: Integers
    weights: Floats


@dataclass(frozen=True, eq=False)
class SurvivalRows(Samplable):
    """People whose covariates are known."""

    design: Design
    times: Times

    def each(self, ops: Ops, coefficients: Tensor) -> Tensor:
        """The log likelihood per person."""
        eta, (last, cumulative) = (
            self.design.predict(coefficients),
            self.times.baseline(ops, coefficients),
        )
        return self.times.events * (eta + last) - ops.exp(eta) * cumulative

    def kernel(self, ops: Ops, coefficients: Tensor, given: Parameters) -> Tensor:
        return (self.each(ops, coefficients) * self.times.weight).sum(axis=-1)

    def curvatures(self, coefficients: Floats) -> Floats:
        cumulative = self.times.baseline(NUMPY, coefficients)[1]
        relative = np.exp(self.design.predict(coefficients))
        return np.asarray(relative * cumulative * np.abs(self.times.weight))

    def sampled(self, rows: Integers, times: Floats) -> Self:
        own = self.times.take(rows)
        weighted = replace(own, weight=own.weight * times)
        return replace(self, design=self.design.take(rows), times=weighted)

    def within(self, columns: Integers) -> Self:
        times = replace(self.times, shape=self.times.shape.within(columns))
        return replace(self, design=self.design.within(columns), times=times)

    @cached_property
    def _tiles(self) -> list[_Tile]:
        tiles = []
        for stratum, rows in self.times.strata():
            times = self.times.take(rows)
            last, weight = times.position % len(times.earlier), times.weight[:, None]
            people = (last[:, None] == np.unique(last)) * weight
            weights = np.hstack([people, people * times.partial[:, None]])
            design, spent = self.design.take(rows), times.spent() * weight
            tiles.append(_Tile(stratum, rows, design, spent, np.unique(last), weights))
        return tiles

    def _event_totals(self, size: int) -> Floats:
        """The slope of the events' part of the log likelihood, which is linear."""
        times, events = self.times, self.times.weight * self.times.events
        ended = np.bincount(times.position, events, len(times.shape.dense))
        return self.design.transposed_times(events, size) + times.shape.transposed_times(
            ended, size
        )

    def evaluate(self, coefficients: Floats, given: Parameters) -> Floats:
        # Only an exponential is needed for each row and draw. The rest is summed beforehand.
        def expected(draws: slice) -> Floats:
            own = coefficients[draws]
            hazard, total = self.times.hazards(own), np.zeros(len(own))
            before = hazard @ self.times.earlier
            for tile in self._tiles:
                eta = tile.design.predict(own)
                both = np.hstack([each[:, tile.stratum, tile.ends] for each in (before, hazard)])
                total += np.vecdot(np.exp(eta, out=eta) @ tile.weights, both)
            return total

        parts = in_threads(expected, list(slices(len(coefficients), _TILE_DRAWS)))
        events = coefficients @ self._event_totals(coefficients.shape[1])
        return np.asarray(events - np.concatenate(parts))

    def quadratic(self, coefficients: Floats, given: Parameters) -> Quadratic:
        from scipy import sparse

        (draws, size), design, shape = coefficients.shape, self.design, self.times.shape
        hazard, by_row = self.times.hazards(coefficients) / draws, np.empty(len(design.dense))
        # Expected events by each coefficient of the rows' own, and by stratum and interval.
        by_interval, crossed = np.zeros(hazard.shape[1:]), np.zeros((size, *hazard.shape[1:]))
        for tile in self._tiles:
            relative = np.exp(tile.design.predict(coefficients))
            expected = relative.T @ hazard[:, tile.stratum] * tile.spent
            by_row[tile.rows] = expected.sum(axis=1)
            by_interval[tile.stratum] += expected.sum(axis=0)
            crossed[: design.width, tile.stratum] += tile.design.dense.T @ expected
            if design.lookups:
                crossed[design.width :, tile.stratum] += tile.design.sparse(size).T @ expected
        cross = sparse.csr_array(crossed.reshape(size, -1)) @ shape.matrix(size)
        gradient = self._event_totals(size) - design.transposed_times(by_row, size)
        gradient -= shape.transposed_times(by_interval.ravel(), size)
        own = design.gram(by_row, size) + shape.gram(by_interval.ravel(), size)
        return Quadratic(gradient, own + cross + cross.T)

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

        times, (draws, size), points = self.times, coefficients.shape, self.shares.shape[1]
        stratum, intervals = times.position // len(times.earlier), len(times.earlier)
        # Each patient's score, over the draws: by their points, and by the intervals of the hazard.
        by_point, expected = np.zeros((len(stratum), points)), np.zeros((len(stratum), intervals))
        for draw in coefficients:
            joint, relative, _, cumulative = self._terms(NUMPY, draw)
            joint /= np.maximum(joint.sum(axis=1, keepdims=True), 1e-300) * draws
            by_point += joint * (times.events[:, None] - relative * cumulative[:, None])
            expected += times.hazards(draw[None])[0, stratum] * np.vecdot(joint, relative)[:, None]
        ended = times.position[:, None] % intervals == np.arange(intervals)
        by_interval = ended * times.events[:, None] - times.spent() * expected

        def through(design: Design, values: Floats, group: Integers) -> Any:
            width = values.shape[1]
            columns = (group[:, None] * width + np.arange(width)).ravel()
            entries = values.ravel(), columns, np.arange(0, values.size + 1, width)
            rows = sparse.csr_array(entries, shape=(len(values), len(design.dense)))
            return rows @ design.matrix(size)

        scores = through(self.design, by_point, self.record)
        scores += through(times.shape, by_interval, stratum)
        # The scores' own spread estimates the information, and unlike the Hessian is positive.
        weighted = sparse.diags_array(times.weight) @ scores
        return Quadratic(times.weight @ scores, sparse.csr_array(scores.T @ weighted))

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


def _fewer_times(people: Participants, timeline: Timeline) -> Participants:
    """Two times in place of each run of alike patients, with the same first three moments.

    Within an interval the likelihood is smooth in the time, so that is Gauss's rule for its sum.
    """
    rank = pd.Series(people.outcome).groupby(people.record).rank(pct=True).to_numpy()
    keys = people.record, people.event, timeline.interval(people.outcome), np.ceil(_RUNS * rank)
    run, first = distinct(*keys)
    size, by_run = np.bincount(run, people.count), pd.Series(people.outcome).groupby(run)
    ends = by_run.min().to_numpy(), by_run.max().to_numpy()
    mean = np.bincount(run, people.count * people.outcome) / size
    gaps = people.outcome - mean[run]
    variance, third = (np.bincount(run, people.count * gaps**k) / size for k in (2, 3))
    lean = third / np.maximum(2 * variance, 1e-300)
    reach, sides = np.sqrt(variance + lean**2), np.array([[-1], [1]])
    times = np.clip(mean + lean + sides * reach, *ends)
    counts = size * (1 - sides * lean / np.maximum(reach, 1e-300)) / 2
    return replace(people.take(np.tile(first, 2)), outcome=times.ravel(), count=counts.ravel())


def survival_mixture(arms: Arms, layout: Layout, timeline: Timeline) -> Likelihood:
    design, shares, _ = padded_points(arms.points, layout)
    people = _fewer_times(untied(reconstructed(arms)), timeline)
    group, first = distinct(people.record, people.outcome, people.event)
    grouped = Times.of(people, group, first, layout, timeline)
    if shares.shape[1] == 1:
        return SurvivalRows(design.take(people.record[first]), grouped)
    return SurvivalMixture(design, shares, people.record[first], grouped)
