"""The baseline hazard: constant within intervals, whose logs are a random walk or on a line."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from bayestransport.core.arrays import Floats, Integers, Tensor
from bayestransport.core.design import Design
from bayestransport.core.disclosure import FEWEST_PEOPLE
from bayestransport.outcomes.protocols import Layout
from bayestransport.outcomes.survival.trend import continued

FORMS = ("exponential", "weibull", "gompertz")

_MOST_INTERVALS = 24
_EVENTS_PER_INTERVAL = 25
_LEAST_PIECES = 12
# The intervals past follow-up, as multiples of its length. Each is 9% longer than the last.
_BEYOND = 2 ** (np.arange(82) / 8)


@dataclass(frozen=True, eq=False)
class Intervals:
    """Intervals of time, of which the last has no end, and the log hazard's shapes over them.

    Attributes
    ----------
    starts
        The first is when people come under observation, which is usually 0.
    basis
        Intervals by shapes, smoothest first.
    """

    starts: Floats
    basis: Floats

    def interval(self, time: Floats) -> Integers:
        """Each time's interval. An interval holds its end, and the first holds its start too."""
        return np.maximum(np.searchsorted(self.starts, time) - 1, 0)

    def spent(self, time: Floats | float) -> Tensor:
        """The time spent in each interval, on a new last axis."""
        return np.clip(
            np.asarray(time)[..., None] - self.starts, 0, np.diff(self.starts, append=np.inf)
        )

    def design(
        self, layout: Layout, arm: Integers, study: Integers | None, part: str = ""
    ) -> Design:
        """One cause's log hazard, with a row for each interval of each (arm, study) given."""
        prefix, terms = f"{part}_" if part else "", {}
        for name, values in self.columns().items():
            tiled = np.tile(values.T, len(arm))
            labels = np.broadcast_to(np.arange(len(tiled))[:, None], tiled.shape)
            terms[f"{prefix}{name}"] = terms[f"{prefix}arm_{name}"] = labels, tiled
        if study is not None:
            shapes, basis = terms[f"{prefix}hazard_shape"]
            each = layout.count(f"{prefix}study_hazard_shape") // len(layout.studies)
            rows = np.repeat(study, len(self.starts))
            own = np.maximum(rows, 0) * each + shapes[:each]
            terms[f"{prefix}study_hazard_shape"] = own, basis[:each] * (rows >= 0)
        return layout.own_design(np.repeat(arm, len(self.starts)), terms)

    def columns(self) -> dict[str, Floats]:
        """What each block of coefficients multiplies."""
        return {"hazard_shape": self.basis}


@dataclass(frozen=True, eq=False)
class Extended(Intervals):
    """Intervals that go on past follow-up, where the log hazard may `wander` from its trend.

    `slope` is the trend, held at its last value within follow-up.
    """

    trend: Floats
    wander: Floats
    slope: Floats

    def columns(self) -> dict[str, Floats]:
        own = {"hazard_trend": self.trend, "hazard_beyond": self.wander, "hazard_slope": self.slope}
        return super().columns() | own

    def up_to(self, time: float) -> "Extended":
        reached = slice(int(self.interval(np.array(time))) + 1)
        return Extended(*(getattr(self, field.name)[reached] for field in fields(self)))


@dataclass(frozen=True, eq=False)
class Timeline(Intervals):
    """Intervals within follow-up, most of which hold about as many events each.

    With standard normal coefficients its `basis` is a random walk about its own mean, whose steps
    have the variance 1 / intervals.

    Attributes
    ----------
    follow_up
        The longest time observed in each arm.
    events
        Those in each interval, where any fewer than ten count as ten. Without them there is no
        trend, and the last hazard holds past follow-up.
    """

    follow_up: Floats
    events: Floats | None

    @classmethod
    def learn(cls, time: Floats, events: Floats, origin: float, follow_up: Floats) -> "Timeline":
        starts = origin + _starts(time - origin, events)
        size, order = len(starts), np.arange(1, len(starts))
        waves = np.cos(np.pi * np.outer(np.arange(size) + 0.5, order) / size)
        basis = waves / (np.sqrt(2) * size * np.sin(np.pi * order / (2 * size)))
        counts = np.bincount(Intervals(starts, basis).interval(time), events, size)
        return cls(starts, basis, follow_up, np.maximum(counts, FEWEST_PEOPLE))

    @property
    def origin(self) -> float:
        return float(self.starts[0])

    @property
    def variance(self) -> float:
        """That of the log hazard over follow-up, under standard normal coefficients."""
        return float((self.basis**2).sum(axis=1).mean())

    @property
    def trend(self) -> Floats:
        """Log time and time, about their means. A random walk alone would flatten at its ends."""
        if self.events is None:
            return np.zeros((len(self.starts), 0))
        since = self._middles(np.append(self.starts, self.follow_up.max()))
        both = np.column_stack([np.log(since), 2 * since])
        return np.asarray(both - np.average(both, axis=0, weights=self.events))

    def _middles(self, edges: Floats) -> Floats:
        """Those of some intervals, as shares of follow-up."""
        since = (edges - self.origin) / (self.follow_up.max() - self.origin)
        return np.maximum((since[:-1] + since[1:]) / 2, 1e-3)

    def columns(self) -> dict[str, Floats]:
        return super().columns() | {"hazard_trend": self.trend, "hazard_slope": self.trend}

    @cached_property
    def extended(self) -> Extended:
        """These intervals, and more up to a thousand times the length of follow-up."""
        edges = self.origin + (self.follow_up.max() - self.origin) * _BEYOND
        basis, trend, wander = self.beyond(edges)
        return Extended(
            np.append(self.starts, edges[:-1]),
            np.vstack([self.basis, basis]),
            np.vstack([self.trend, trend]),
            np.pad(wander, ((len(self.starts), 0), (0, 0))),
            np.vstack([self.trend, np.tile(self.trend[-1], (len(trend), 1))]),
        )

    def beyond(self, edges: Floats) -> tuple[Floats, Floats, Floats]:
        """Between later `edges`: the shapes, the trend, and the wandering from them."""
        if self.events is None:
            none = np.zeros((len(edges) - 1, 0))
            return np.tile(self.basis[-1], (len(edges) - 1, 1)), none, none
        seen = self._middles(np.append(self.starts, edges[0]))
        weights, wander = continued(seen, self._middles(edges), self.events)
        return weights @ self.basis, weights @ self.trend, wander


@dataclass(frozen=True, eq=False)
class Parametric(Timeline):
    """A log hazard that is flat, or straight in log time or in time, over many short intervals.

    `centre` and `spread` are the events' mean and SD on that axis.
    """

    form: str
    centre: float
    spread: float

    @classmethod
    def of(
        cls, form: str, time: Floats, events: Floats, origin: float, follow_up: Floats
    ) -> "Parametric":
        if form == "exponential":
            return cls(np.array([origin]), np.zeros((1, 0)), follow_up, None, form, 0.0, 0.0)
        # The grid hangs on the mean time, since the longest is one person's and would be stored.
        mean, steps = time.mean() - origin, np.arange(1, 65)
        length = mean * 2 ** (np.ceil(8 * np.log2((time.max() - origin) / mean)) / 8)
        # Ever wider on the log scale, down to just before the first time.
        cuts = length * 2 ** -(steps / 8 + (steps / 32) ** 4)
        cuts = cuts[cuts > (time[time > origin].min() - origin) / 8]
        edges = origin + np.array([0, *cuts[::-1], length])
        axis = _averaged_axis(form, edges)
        at_events = axis[Intervals(edges[:-1], axis).interval(time)]
        centre = np.average(at_events, weights=events)
        spread = np.sqrt(np.average((at_events - centre) ** 2, weights=events))
        # Events that come all at once show no spread, and would leave the slope without a prior.
        spread = max(spread, axis[-1] - axis[-2])
        basis = (axis - centre)[:, None]
        return cls(edges[:-1], basis, follow_up, None, form, float(centre), float(spread))

    @property
    def variance(self) -> float:
        return self.spread**2

    def beyond(self, edges: Floats) -> tuple[Floats, Floats, Floats]:
        none = np.zeros((len(edges) - 1, 0))
        if self.form == "exponential":
            return none, none, none
        return (_averaged_axis(self.form, edges) - self.centre)[:, None], none, none


def _averaged_axis(form: str, edges: Floats) -> Floats:
    """Each interval's mean time, or for a Weibull its mean log time."""
    if form == "gompertz":
        return (edges[:-1] + edges[1:]) / 2
    return np.asarray(np.diff(edges * np.log(np.maximum(edges, 1e-300))) / np.diff(edges) - 1)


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
