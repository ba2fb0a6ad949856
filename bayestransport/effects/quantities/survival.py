"""Quantities of a time to an event."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Ops, Tensor
from bayestransport.core.errors import BayesTransportError, listing, require_choice
from bayestransport.core.notes import Note
from bayestransport.effects.quantities.hazards import (
    Course,
    Steps,
    competes_in_clusters,
    survival_of,
)
from bayestransport.effects.quantities.interpolation import Lattice
from bayestransport.effects.quantities.quantity import Posterior, Quantity
from bayestransport.evidence.life_table import LifeTable
from bayestransport.outcomes.outcome import Outcome
from bayestransport.outcomes.survival.hazard import Parametric
from bayestransport.outcomes.survival.outcome import Survival
from bayestransport.outcomes.survival.pseudo_values import AalenJohansen, Sensitivity, pseudo_values
from bayestransport.regression.description import Description
from bayestransport.regression.priors.stated import is_number
from bayestransport.tables.columns import match_column
from bayestransport.tables.participants import Participants

_WANING_STEPS, _MARGINAL_STEPS = 12, 16
_FARTHEST = 1000
_TINY = 1e-300  # added to a chance, so that it has a log


@dataclass(frozen=True)
class UpToTime(Quantity):
    """A quantity of the hazards up to one time. `SurvivalAt` describes the arguments."""

    time: float
    _: KW_ONLY
    extrapolate: bool = False
    waning: float | tuple[float, float] | None = None
    background: LifeTable | None = None
    per_year: float | None = None

    rises = False

    def __post_init__(self) -> None:
        if not is_number(self.time) or self.time <= 0:
            raise BayesTransportError(
                f"time={self.time!r} must be a number above 0, in the outcome's own units."
            )
        if self.waning is not None:
            object.__setattr__(self, "waning", _checked_waning(self.waning))
        if not isinstance(self.background, LifeTable | None):
            raise BayesTransportError("background= takes a LifeTable. Wrap the table in one.")
        if self.background is not None:
            self._require_years("background")

    def _require_years(self, argument: str) -> None:
        if self.per_year is None or not is_number(self.per_year) or self.per_year <= 0:
            raise BayesTransportError(
                f"{argument}= is by the year, so it needs per_year=, the outcome's units in a "
                "year: 1 for years, 12 for months or 365.25 for days."
            )

    # Its values.

    @abstractmethod
    def accumulate(self, ops: Ops, steps: Steps) -> Iterator[Tensor]:
        """The quantity at the end of each step."""

    def values(self, posterior: Posterior, eta: Tensor, arm: int) -> Tensor:
        if self.waning is not None or self.background is not None:
            raise BayesTransportError("This cannot be done with waning= or background=.")
        return self.of_arm(posterior, pd.DataFrame(), [eta] * (arm + 1), arm)

    def of_arm(
        self, posterior: Posterior, points: pd.DataFrame, etas: Sequence[Tensor], arm: int
    ) -> Tensor:
        course = self.course(posterior, points, arm, self.knots(posterior.description))
        if (lattice := _lattice(course, etas[arm])) is None:
            return self._at_end(course, etas)
        return lattice.interpolate(self._at_end(course, [lattice.nodes] * len(etas)))

    def _at_end(self, course: Course, etas: Sequence[Tensor]) -> Tensor:
        ops = course.posterior.ops
        return sum(
            share * deque(self.accumulate(ops, steps), maxlen=1)[0]
            for share, steps in course.paths(etas)
        )

    def curve(self, course: Course, etas: Sequence[Floats], shares: Floats) -> Floats:
        """Its average over points at each knot but the first, as knots by draws."""
        # Each draw's points are gathered onto a few linear predictors, which serve every time.
        if (lattice := _lattice(course, etas[course.arm])) is not None:
            etas, shares = [lattice.nodes] * len(etas), lattice.gather(shares)
        total = np.zeros((len(course.knots) - 1, len(shares)))
        for share, steps in course.paths(etas):
            values = self.accumulate(course.posterior.ops, steps)
            total += share * np.array([np.vecdot(each, shares) for each in values])
        return total

    def is_dear(self, description: Description) -> bool:
        return bool(self.waning or self.background or survival_of(description).competes)

    def knots(self, description: Description) -> Floats:
        """The times up to its own at which a hazard may step."""
        starts = survival_of(description).timeline.extended.starts
        waning = np.linspace(*self._waning, _WANING_STEPS + 1) if self.waning else starts
        knots = np.unique([*starts, *waning])
        knots = np.append(knots[(knots >= starts[0]) & (knots < self.time)], self.time)
        return _cut_finer(knots) if competes_in_clusters(description) else knots

    def course(self, posterior: Posterior, points: pd.DataFrame, arm: int, knots: Floats) -> Course:
        """One arm's hazards between `knots`, which include its own."""
        effect, background = np.ones(len(knots) - 1), None
        if self.waning and arm:
            effect = np.interp((knots[:-1] + knots[1:]) / 2, self._waning, (1, 0))
        timeline = survival_of(posterior.description).timeline
        later = knots[knots >= timeline.follow_up.max()]
        if self.background is not None and self.per_year and len(later) > 1:
            cumulative = self.background.cumulative(points, later / self.per_year)
            background = np.diff(cumulative, axis=0) / np.diff(later)[:, None]
        return Course(posterior, arm, knots, effect, background)

    @property
    def _waning(self) -> tuple[float, float]:
        assert isinstance(self.waning, tuple)
        return self.waning

    # What people's own rows show of it.

    @property
    def is_in_rows(self) -> bool:
        return not self.waning

    def observed(self, people: Participants, response: Outcome) -> Floats:
        return pseudo_values(people, self.time, self.from_curve)

    @abstractmethod
    def from_curve(self, curve: AalenJohansen) -> Sensitivity:
        """Its estimate from an observed curve that ends at its time."""

    # What is said of it.

    def label(self, description: Description) -> str:
        return self.named_label(description, None, None)

    def method(self, description: Description) -> Iterator[str]:
        survival = survival_of(description)
        form = survival.hazard or "piecewise constant and smoothed"
        form = form.capitalize() if survival.hazard not in (None, "exponential") else form
        yield f"The baseline hazard was {form}, and censoring was taken as independent."
        if description.treatment is not None:
            ratio = "was constant" if survival.proportional else "could change"
            yield f"The hazard ratio between arms {ratio} over time."
        if survival.competes:
            yield "Competing events had a cause-specific hazard of their own."
        if self.time > (seen := survival.timeline.follow_up.min()):
            table = ", as an excess over a life table's" if self.background is not None else ""
            yield f"Hazards were extrapolated from time {seen:.3g} to {self.time:g}{table}."

    def behind(self, scale: str, description: Description) -> Quantity:
        require_choice("pilot's scale", scale, ("hazard_ratio", "difference"))
        if scale == "hazard_ratio" and survival_of(description).competes:
            raise BayesTransportError(
                "pilot= is a hazard ratio, which does not say how competing events were counted. "
                "Give its difference in the quantity."
            )
        return self if scale == "difference" else SurvivalAt(self.time)

    def when(self, description: Description, unit: str | None) -> str:
        return f"{self.time:,g} {unit}" if unit else f"{description.outcome} = {self.time:g}"

    def described(self, description: Description, what: str) -> str:
        """`what`, with the conditions under which it is counted."""
        if origin := survival_of(description).timeline.origin:
            what += f", among those with no event by {origin:.3g}"
        if self.waning:
            start, end = self._waning
            span = f"ends at {end:g}" if start == end else f"wanes from {start:g} to {end:g}"
            what += f", if the effect {span}"
        return what

    def check(self, description: Description) -> tuple[str, ...]:
        if not isinstance(description.response, Survival):
            raise BayesTransportError(
                f"quantity={type(self).__name__} needs a time to an event, and this outcome is "
                f"{description.family_name}. Give the Trial event=, or leave quantity= out."
            )
        timeline = description.response.timeline
        if self.time <= timeline.origin:
            raise BayesTransportError(
                f"time={self.time:g} is before anybody was under observation, which is from "
                f"{timeline.origin:g}. Choose a later time, on the same clock as entry=."
            )
        if self.time > _FARTHEST * timeline.follow_up.max():
            raise BayesTransportError(
                f"time={self.time:g} is over {_FARTHEST:,} times the follow-up. Check its units."
            )
        if self.waning and len(description.arms) == 1:
            raise BayesTransportError("waning= needs a treatment, and this outcome has none.")
        for name in self.background.columns if self.background else ():
            if match_column(columns := description.reference.columns, name) is None:
                raise BayesTransportError(
                    f"The life table needs each person's {name!r}, and the model has "
                    f"{listing(columns) or 'no covariates'}. Add it to prognostic=, or give one "
                    "table for everybody and their age as start=."
                )
        return self._past_follow_up(description)

    def _past_follow_up(self, description: Description) -> tuple[str, ...]:
        timeline = survival_of(description).timeline
        arm = int(timeline.follow_up.argmin())
        if self.time <= (end := timeline.follow_up[arm]):
            return ()
        where = f" in arm {description.arms[arm]!r}" if len(description.arms) > 1 else ""
        found = f"time={self.time:g} is past the end of follow-up{where}"
        if not self.extrapolate:
            raise BayesTransportError(
                f"{found} ({end:g}). Choose an earlier time, or give the quantity extrapolate=True."
            )
        if isinstance(timeline, Parametric):
            how = f"The hazard stays {timeline.form}, and neither interval allows for another form."
        elif timeline.events is None:
            how = (
                "This fit holds its last hazard constant, and neither interval allows for its "
                "changing. Fit the model again to continue the trend."
            )
        else:
            how = "The hazard's trend is continued, and both intervals allow for it to bend."
        if self.background is not None:
            how += " What exceeds the life table's hazard then is added to that table's later ones."
        return (Note("extrapolated", f"{found} ({end:g}). {how}", {"public": f"{found}. {how}"}),)


def _checked_waning(waning: Any) -> tuple[float, float]:
    times = list(waning) if isinstance(waning, list | tuple) else [waning, waning]
    if len(times) != 2 or not all(map(is_number, times)) or not 0 < times[0] <= times[1]:
        raise BayesTransportError(
            f"waning={waning!r} must be the time at which the effect ends, or the times at which "
            "it starts to wane and is gone, in the outcome's own units."
        )
    return float(times[0]), float(times[1])


def _cut_finer(knots: Floats) -> Floats:
    """Over clusters a hazard falls as the frailest leave, and fastest at first."""
    places = np.sqrt((knots - knots[0]) / np.ptp(knots)) * _MARGINAL_STEPS
    cuts = [np.linspace(a, b, round(b - a + 0.3) + 1)[1:-1] for a, b in pairwise(places)]
    inner = knots[0] + np.ptp(knots) * (np.concatenate(cuts) / _MARGINAL_STEPS) ** 2
    return np.union1d(knots, inner)


def _lattice(course: Course, eta: Tensor) -> Lattice | None:
    is_served = isinstance(eta, np.ndarray) and course.follows_one_predictor
    return Lattice.under(eta) if is_served else None


def _time_at_risk(ops: Ops, steps: Steps, discount: float = 0) -> Iterator[tuple[Tensor, Tensor]]:
    """For each step, the time expected in it with no event, and the hazard of the first cause."""
    free = 1.0
    for length, hazards in steps:
        rate = sum(hazards[1:], hazards[0] + discount if discount else hazards[0])
        lost = free * ops.expm1(rate * -length)
        free = free + lost
        yield -lost / rate, hazards[0]


@dataclass(frozen=True)
class SurvivalAt(UpToTime):
    """The chance of being free of the event at `time`, and of any that compete with it.

    Parameters
    ----------
    time
        In the outcome's own units.
    extrapolate
        Allows a time past follow-up, where the hazard's trend and its uncertainty continue.
    waning
        Two times, between which each arm's log hazard ratio against control falls evenly to 0; or
        one, at which the effect ends.
    background
        A `LifeTable`. Past follow-up, the hazard is that table's and whatever exceeds it.
    per_year
        The outcome's units in a year, such as 12 for months. A life table needs it.

    Examples
    --------
    >>> import bayestransport as bt
    >>> example = bt.example_result("months")
    >>> later = bt.SurvivalAt(36, extrapolate=True, waning=(24, 30))
    >>> result = bt.transport(example.fit, example.target, quantity=later)
    >>> bool(result.mean_outcome().mean() < example.mean_outcome().mean())  # than at 12 months
    True
    """

    def counts_people(self, description: Description) -> bool:
        return True

    def named_label(self, description: Description, name: str | None, unit: str | None) -> str:
        what = "survival free of any event" if survival_of(description).competes else "survival"
        return self.described(description, f"{name or what} at {self.when(description, unit)}")

    def of_arm(
        self, posterior: Posterior, points: pd.DataFrame, etas: Sequence[Tensor], arm: int
    ) -> Tensor:
        course = self.course(posterior, points, arm, self.knots(posterior.description))
        return _TINY + sum(
            share * posterior.ops.exp(-course.cumulative(relative))
            for share, relative in course.clusters(etas)
        )

    def accumulate(self, ops: Ops, steps: Steps) -> Iterator[Tensor]:
        cumulative = 0.0
        for length, hazards in steps:
            cumulative = cumulative - length * sum(hazards[1:], hazards[0])
            yield ops.exp(cumulative)

    def from_curve(self, curve: AalenJohansen) -> Sensitivity:
        return curve.survival()

    def bounds(self, description: Description) -> tuple[float, float]:
        return 0.0, 1.0


@dataclass(frozen=True)
class IncidenceAt(UpToTime):
    """The chance of having had the event of interest by `time`, which other events may forestall.

    This is the cumulative incidence. Where a longer time is `better`, a lower incidence is.

    Parameters
    ----------
    time, extrapolate, waning, background, per_year
        As for `SurvivalAt`. Where events compete, the life table is that of the others.

    Examples
    --------
    >>> import bayestransport as bt
    >>> example = bt.example_result("months")
    >>> result = bt.transport(example.fit, example.target, quantity=bt.IncidenceAt(18))
    >>> bool(result.effect().mean() < 0)  # fewer have left
    True
    """

    rises = True
    opposes_outcome = True

    def counts_people(self, description: Description) -> bool:
        return True

    def named_label(self, description: Description, name: str | None, unit: str | None) -> str:
        what = f"cumulative incidence of {name}" if name else "cumulative incidence"
        return self.described(description, f"{what} at {self.when(description, unit)}")

    def accumulate(self, ops: Ops, steps: Steps) -> Iterator[Tensor]:
        total = _TINY
        for time, hazard in _time_at_risk(ops, steps):
            total = total + time * hazard
            yield total

    def from_curve(self, curve: AalenJohansen) -> Sensitivity:
        return curve.incidence()

    def bounds(self, description: Description) -> tuple[float, float]:
        return 0.0, 1.0


@dataclass(frozen=True)
class RestrictedMean(UpToTime):
    """The mean time free of the event and of any that compete with it, counted up to `time`.

    Parameters
    ----------
    time, extrapolate, waning, background, per_year
        As for `SurvivalAt`.
    discount
        A yearly rate, such as 0.035. Time that is y years away counts for 1 / (1 + discount)^y.
        It needs `per_year`.

    Examples
    --------
    >>> import bayestransport as bt
    >>> example = bt.example_result("months")
    >>> months = bt.RestrictedMean(24, discount=0.035, per_year=12)
    >>> result = bt.transport(example.fit, example.target, quantity=months)
    >>> bool(result.effect().mean() > 0)  # more months in school
    True
    """

    _: KW_ONLY
    discount: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_number(self.discount) or not 0 <= self.discount < 0.5:
            raise BayesTransportError(
                f"discount={self.discount!r} must be a yearly rate from 0 to under 0.5. "
                "For 3.5%, give 0.035."
            )
        if self.discount:
            self._require_years("discount")

    @property
    def _force(self) -> float:
        """The continuous rate of discount, per unit of the outcome."""
        return float(np.log1p(self.discount)) / (self.per_year or 1)

    def from_curve(self, curve: AalenJohansen) -> Sensitivity:
        times = np.array([0, *curve.times, self.time])
        return curve.area(-np.expm1(-self._force * times) / self._force if self.discount else times)

    def named_label(self, description: Description, name: str | None, unit: str | None) -> str:
        free = " free of any event" if survival_of(description).competes else ""
        time = name or ("time" if unit else description.outcome) + free
        what = f"restricted mean {time} up to {self.time:g}" + (f" {unit}" if unit else "")
        if self.discount:
            what += f", discounted by {100 * self.discount:g}% a year"
        return self.described(description, what)

    def accumulate(self, ops: Ops, steps: Steps) -> Iterator[Tensor]:
        total = 0.0
        for time, _ in _time_at_risk(ops, steps, self._force):
            total = total + time
            yield total

    def bounds(self, description: Description) -> tuple[float, float]:
        # Bounds of exactly 0 and 1 mark a probability, which a mean time up to 1 is not.
        return 0.0, float(np.nextafter(self.time, np.inf))
