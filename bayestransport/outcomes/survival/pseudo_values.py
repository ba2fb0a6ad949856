"""An observed curve's estimate plus each person's influence on it, which censoring leaves fair."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats
from bayestransport.outcomes.survival.events import at_risk, entry_of
from bayestransport.tables.participants import Participants


class Sensitivity(NamedTuple):
    """An estimate, and at each time what it owes to those still free of events, and what one
    event of interest adds."""

    estimate: float
    at_stake: Floats
    gain: Floats


class AalenJohansen:
    """Some people's curves up to a time.

    By each of `times`, `free` is the chance of no event and `struck` that of the one of interest.
    """

    def __init__(self, people: Participants, end: float) -> None:
        self.times, self.at = np.unique(np.minimum(people.outcome, end), return_inverse=True)
        self.at_risk = at_risk(people, self.times)
        self.kind = people.event * (people.outcome <= end)
        self.ended = np.bincount(self.at, people.count * (self.kind > 0))
        self.own = np.bincount(self.at, people.count * (self.kind == 1))
        self.free = np.cumprod(1 - self.ended / self.at_risk)
        self.gain = np.append(1, self.free[:-1]) / self.at_risk
        self.struck = np.cumsum(self.gain * self.own)

    def read_at(self, times: Floats, *, incidence: bool) -> Floats:
        curve = np.append(0, self.struck) if incidence else np.append(1, self.free)
        return np.asarray(curve[np.searchsorted(self.times, times, "right")])

    def survival(self) -> Sensitivity:
        return Sensitivity(self.free[-1], np.full_like(self.free, self.free[-1]), 0 * self.free)

    def incidence(self) -> Sensitivity:
        return Sensitivity(self.struck[-1], self.struck[-1] - self.struck, self.gain)

    def area(self, worth: Floats) -> Sensitivity:
        """`worth` is what all time counts for up to 0, to each of `times`, and to the end."""
        first, *later = np.diff(worth)
        at_stake = np.cumsum((self.free * later)[::-1])[::-1]
        return Sensitivity(first + at_stake[0], at_stake, 0 * self.free)

    def by_person(self, found: Sensitivity) -> Floats:
        loss = found.at_stake / np.maximum(self.at_risk - self.ended, 1)
        influence = np.cumsum((loss * self.ended - found.gain * self.own) / self.at_risk)[self.at]
        influence += (self.kind == 1) * found.gain[self.at] - (self.kind > 0) * loss[self.at]
        return np.asarray(found.estimate + self.at_risk[0] * influence)


def pseudo_values(
    people: Participants, end: float, read: Callable[[AalenJohansen], Sensitivity]
) -> Floats:
    """Within each study's arm. NaN past its follow-up, and after late entry, which selects people
    by their outcomes."""
    values = np.full(len(people), np.nan)
    for rows in pd.Series(people.arm).groupby([people.study, people.arm]).indices.values():
        if entry_of(own := people.take(rows)).any():
            continue
        curve = AalenJohansen(own, end)
        if curve.times[-1] == end or not curve.free[-1]:
            values[rows] = curve.by_person(read(curve))
    return values
