"""What the event times themselves call for: a correction for ties, and hazards that cross."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayestransport.core.arrays import NUMPY, Floats
from bayestransport.evidence.participants import Participants
from bayestransport.outcomes.survival.hazard import Timeline

_PERIODS = 4
# A needless arm shape is shrunk away and costs little, so the test is a loose one.
_FALSE_ALARM = 0.05


def untied(people: Participants) -> Participants:
    """Tied events moved back to when they are expected to have happened.

    An event recorded at a visit happened since the last one. Crediting it with the whole step at
    risk would understate the hazard; with this much, the curve meets Kaplan-Meier at the visits.
    """
    time = people.outcome.copy()
    for rows in pd.Series(people.study).groupby(people.study).indices.values():
        time[rows] = _untied(
            time[rows],
            people.event[rows] * people.count[rows],
            people.count[rows],
            people.arm[rows],
        )
    return replace(people, outcome=time)


def _untied(time: Floats, events: Floats, count: Floats, arm: np.ndarray) -> Floats:
    visits = np.unique(time[(events > 0) & (time > 0)])
    if not len(visits):
        return time
    # Events at time 0 belong to the first step.
    visit = np.where(
        events > 0, np.searchsorted(visits, time), np.searchsorted(visits, time, "right") - 1
    )
    is_tied = np.bincount(visit[events > 0], events[events > 0]) > 1
    moved = (events > 0) & is_tied[visit]
    if events[moved].sum() < events.sum() / 2:
        return time
    slot, shape = (arm * len(visits) + visit)[visit >= 0], (arm.max() + 1, len(visits))
    last_seen, failed = (
        np.bincount(slot, v[visit >= 0], np.prod(shape)).reshape(shape) for v in (count, events)
    )
    at_risk = np.cumsum(last_seen[:, ::-1], axis=1)[:, ::-1]
    risk = np.clip(failed / np.maximum(at_risk, 1), 1e-6, 1 - 1e-6)
    survived = (
        -1 / np.log1p(-risk) - (1 - risk) / risk
    )  # the share of the step, given an event in it
    expected = visits - np.diff(visits, prepend=0) * (1 - survived)
    return np.where(moved, expected[arm, visit], time)


def hazards_look_proportional(parts: list[Participants], timeline: Timeline) -> bool:
    """Whether each arm's events over a few periods fit one hazard ratio, within studies."""
    intervals = len(timeline.starts)
    shape = len(parts[0].studies), len(parts[0].arms), intervals
    events, ended, partial = np.zeros((3, *shape))
    for people in map(untied, parts):
        interval = timeline.interval(people.outcome)
        for total, each in (
            (events, people.event),
            (ended, 1),
            (partial, people.outcome - timeline.starts[interval]),
        ):
            np.add.at(total, (people.study, people.arm, interval), people.count * each)
    expected = ended @ timeline.spent(timeline.starts) + partial
    for _ in range(30):
        for axes in (1, (0, 2)):
            expected *= events.sum(axes, keepdims=True) / np.maximum(
                expected.sum(axes, keepdims=True), 1e-300
            )
    by_interval = events.sum(axis=(0, 1))
    period = ((np.cumsum(by_interval) - by_interval / 2) / by_interval.sum() * _PERIODS).astype(int)
    seen, fitted = (
        table.sum(axis=0) @ (period[:, None] == np.unique(period)) for table in (events, expected)
    )
    freedom = (seen.shape[0] - 1) * (seen.shape[1] - 1)
    statistic = ((seen - fitted) ** 2 / np.maximum(fitted, 0.5)).sum()
    return freedom < 1 or bool(
        NUMPY.normal_cdf(
            (1 - 2 / (9 * freedom) - (statistic / freedom) ** (1 / 3)) / (2 / (9 * freedom)) ** 0.5
        )
        > _FALSE_ALARM
    )
