"""Survival as an `Outcome`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayestransport.core.arrays import Floats, Integers, Tensor
from bayestransport.core.errors import BayesTransportError
from bayestransport.evidence.participants import Participants
from bayestransport.outcomes.base import Family
from bayestransport.outcomes.likelihoods.pointwise import Pointwise
from bayestransport.outcomes.likelihoods.rows import Likelihood
from bayestransport.outcomes.links import Link
from bayestransport.outcomes.outcome import Arms, FamilyRows, Outcome, OwnBlock, Rule
from bayestransport.outcomes.poisson import Poisson
from bayestransport.outcomes.protocols import Given, Layout
from bayestransport.outcomes.survival.hazard import Timeline
from bayestransport.outcomes.survival.likelihood import (
    reconstructed,
    survival_mixture,
    survival_rows,
)
from bayestransport.outcomes.survival.pointwise import SurvivalPointwise
from bayestransport.outcomes.survival.ties import untied


@dataclass(frozen=True, eq=False)
class Survival(Outcome):
    """`proportional` is as for `Model`, until `learn` settles it and the `intervals`."""

    proportional: bool | None = None
    intervals: Timeline | None = None

    name = "survival"
    aliases = ("time_to_event", "piecewise_exponential")
    links = ("log",)
    needs = ("event",)
    modelled = "hazard"
    is_timed = True
    mean_range = (0.0, np.inf)
    # Every reconstructed patient sums over them.
    published_points = 64

    @property
    def family(self) -> Family:
        """That of the events in an interval."""
        return Poisson()

    @property
    def timeline(self) -> Timeline:
        assert self.intervals is not None
        return self.intervals

    def rules(self, people: Participants) -> Iterator[Rule]:
        yield Rule("outcome", people.outcome, people.outcome < 0, "a time, 0 or more")

    def totals(self, people: Participants) -> tuple[Floats, Floats]:
        return people.event, people.outcome

    def rarer(self, people: Participants) -> Floats:
        return np.bincount(people.arm, people.count * people.event, len(people.arms)).astype(float)

    def learn(
        self, people: Participants, published: Sequence[Arms], layout: Layout, *, flexible: bool
    ) -> Self:
        parts = [people, *map(reconstructed, published)]
        columns = zip(*((p.outcome, p.event * p.count, p.arm) for p in parts), strict=True)
        time, events, arm = map(np.concatenate, columns)
        timeline = Timeline.learn(time, events, arm, len(layout.arms))
        proportional = not flexible if self.proportional is None else self.proportional
        return replace(self, proportional=proportional, intervals=timeline)

    def blocks(self, layout: Layout) -> tuple[OwnBlock, ...]:
        """The log hazard's shape over time, and each study's and arm's departure from it."""
        shapes, studies = tuple(range(1, self.timeline.basis.shape[1] + 1)), layout.studies
        if not shapes:
            return ()
        found = [_drift("", shapes, "a random walk in the log hazard", "the log hazard", 2.0)]
        if len(studies) > 1:
            # Many studies depart only in the smoothest few shapes, which hold most of the variance.
            kept = shapes[: max(2, 48 // len(studies))]
            own = tuple(f"{study}: {shape}" for study in studies for shape in kept)
            words = "each study's departure from it", "a study's own log hazard"
            found.append(_drift("study_", own, *words, 1.0))
        if not self.proportional and len(layout.arms) > 1:
            words = "each arm's departure from it", "the log hazard ratio"
            found.append(replace(_drift("arm_", shapes, *words, 2.0), by_arm=True))
        return tuple(found)

    def likelihoods(
        self, people: Participants, pattern: Integers, layout: Layout, link: Link, sd: float
    ) -> tuple[Likelihood, ...]:
        return (survival_rows(people, pattern, layout, self.timeline),)

    def published_likelihood(self, arms: Arms, layout: Layout, link: Link) -> Likelihood:
        return survival_mixture(arms, layout, self.timeline)

    def converts(self, scale: str, scale_link: str, link: str, *, marginal: bool) -> bool:
        return "hazard" in scale and not marginal

    def pointwise(self, people: Participants, layout: Layout, link: Link) -> Pointwise:
        return SurvivalPointwise(people, layout, link, self.timeline)

    def as_family_rows(self, people: Participants, layout: Layout, study: int | None) -> FamilyRows:
        """A count of 0 or 1 for each interval that each person reaches."""
        people, timeline, arms = untied(people), self.timeline, np.arange(len(layout.arms))
        last = timeline.interval(people.outcome)
        person, interval = np.nonzero(np.arange(len(timeline.starts)) <= last[:, None])
        spent = np.maximum(timeline.spent(people.outcome)[person, interval], 1e-12)
        events = people.event[person] * (interval == last[person])
        rows = replace(people.take(person), outcome=events, exposure=spent)
        shape = timeline.design(layout, arms, None if study is None else np.full_like(arms, study))
        return FamilyRows(rows, person, rows.arm * len(timeline.starts) + interval, shape)

    def mean(self, given: Given, eta: Tensor, arm: int) -> Tensor:
        raise self._no_mean()

    def require_mean(self) -> None:
        raise self._no_mean()

    def _no_mean(self) -> BayesTransportError:
        return BayesTransportError(
            "A mean survival time is not known past the end of follow-up. "
            "Give quantity=SurvivalAt(t) or quantity=RestrictedMean(t)."
        )

    def study_variance(self, given: Given, part: str) -> Tensor:
        """A new study's hazard has a shape of its own too, counted here as a change of level."""
        sd = given.sd_of("study_hazard_shape")
        return 0.0 if sd is None else sd**2 * (self.timeline.basis**2).sum(axis=1).mean()


def _drift(prefix: str, labels: tuple[object, ...], meaning: str, what: str, sd: float) -> OwnBlock:
    symbol = f"{prefix.replace('_', ' ')}shape(t)"
    scale = f"{prefix}hazard_sd", f"SD of the drift in {what} over follow-up"
    return OwnBlock(f"{prefix}hazard_shape", labels, symbol, meaning, sd, scale)
