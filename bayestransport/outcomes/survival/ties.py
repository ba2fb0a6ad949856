"""A correction for event times that are tied, as at visits."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats
from bayestransport.evidence.participants import Participants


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
