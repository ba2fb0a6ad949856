"""The baseline hazard: constant within intervals, and a random walk over them on the log scale."""

from dataclasses import dataclass

import numpy as np

from bayestransport.core.arrays import Floats, Integers, Tensor
from bayestransport.core.design import Design
from bayestransport.core.errors import BayesTransportError
from bayestransport.outcomes.protocols import Layout

_MOST_INTERVALS = 24
_EVENTS_PER_INTERVAL = 25
_LEAST_PIECES = 12


@dataclass(frozen=True, eq=False)
class Timeline:
    """Intervals, most of which hold about as many events each. The last has no end.

    Attributes
    ----------
    basis
        Intervals by shapes, smoothest first. With standard normal coefficients it is a random walk
        about its own mean, whose steps have the variance 1 / intervals.
    follow_up
        The longest time observed in each arm.
    """

    starts: Floats
    basis: Floats
    follow_up: Floats

    @classmethod
    def learn(cls, time: Floats, events: Floats, arm: Integers, arms: int) -> "Timeline":
        if not events.any() or not time.any():
            raise BayesTransportError(
                "There are no events, or no time at risk, so there is no hazard to learn. "
                "Check that event= is 1 for an event and 0 for censoring."
            )
        starts = _starts(time, events)
        size, order = len(starts), np.arange(1, len(starts))
        waves = np.cos(np.pi * np.outer(np.arange(size) + 0.5, order) / size)
        basis = waves / (np.sqrt(2) * size * np.sin(np.pi * order / (2 * size)))
        return cls(
            starts,
            basis,
            np.array([time[arm == a].max() if a in arm else time.max() for a in range(arms)]),
        )

    def interval(self, time: Floats) -> Integers:
        """Each time's interval. An interval holds its end, and the first holds 0 too."""
        return np.maximum(np.searchsorted(self.starts, time) - 1, 0)

    def spent(self, time: Floats | float) -> Tensor:
        """The time spent in each interval, on a new last axis."""
        return np.clip(
            np.asarray(time)[..., None] - self.starts, 0, np.diff(self.starts, append=np.inf)
        )

    def design(self, layout: Layout, arm: Integers, study: Integers | None) -> Design:
        """The log hazard's shape, with a row for each interval of each (arm, study) given."""
        basis = np.tile(self.basis.T, len(arm))
        shapes = np.broadcast_to(np.arange(len(basis))[:, None], basis.shape)
        terms = {"hazard_shape": (shapes, basis), "arm_hazard_shape": (shapes, basis)}
        if study is not None:
            each = layout.count("study_hazard_shape") // len(layout.studies)
            rows = np.repeat(study, len(self.starts))
            own = np.maximum(rows, 0) * each + shapes[:each]
            terms["study_hazard_shape"] = own, basis[:each] * (rows >= 0)
        return layout.own_design(np.repeat(arm, len(self.starts)), terms)


def _starts(time: Floats, events: Floats) -> Floats:
    """Cuts at event times: into equal numbers of events, and so that no long stretch is one
    interval."""
    count = int(np.clip(events.sum() // _EVENTS_PER_INTERVAL, 3, _MOST_INTERVALS))
    cuts = np.quantile(time, np.arange(1, count) / count, weights=events, method="inverted_cdf")
    happened = np.unique(time[events > 0])
    starts, widest = np.unique([0.0, *cuts]), max(happened[-1], np.median(time)) / _LEAST_PIECES
    spaced = happened[
        np.searchsorted(happened, np.arange(1, _LEAST_PIECES) * widest).clip(max=len(happened) - 1)
    ]
    # A stretch with no events, before the first or after the last, is an interval of its own.
    for cut in (happened[0], happened[-1], *spaced):
        is_end = cut == happened[-1] and time.max() - cut > widest
        if is_end or (np.abs(starts - cut).min() > widest / 2 and time.max() - cut > widest / 2):
            starts = np.union1d(starts, cut)
    return np.asarray(starts[starts < time.max()])
