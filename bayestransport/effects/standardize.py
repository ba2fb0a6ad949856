"""Standardization: averaging each arm over a population, draw by draw, in bounded memory."""

import hashlib
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.arrays import CHUNK, Floats, slices
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.threads import in_threads
from bayestransport.effects.arm_means import (
    Shift,
    in_outcome_units,
    point_means,
    shifted,
    with_kept,
)
from bayestransport.effects.linear_predictor import predictions, study_of
from bayestransport.effects.quantities.quantity import Corrector, Posterior, Quantity
from bayestransport.effects.updates.adherence import takers
from bayestransport.effects.updates.baseline import Anchor, solve
from bayestransport.effects.updates.delta import Component, baseline_gain
from bayestransport.effects.updates.uptake import Uptake
from bayestransport.populations.population import Population
from bayestransport.regression.description import Description
from bayestransport.regression.posterior.draws import Draws


@dataclass(frozen=True, eq=False)
class Drawn:
    """A component of delta with its standard normal scores, by draw."""

    component: Component
    scores: Floats


@dataclass(frozen=True, eq=False)
class Standardized:
    """Arm means as variants by draws by groups by arms, and the groups' shares by draw."""

    means: Floats
    at_mean_shares: Floats
    shares: Floats
    amounts: Floats  # that matched a baseline, at drawn and at mean shares


@dataclass(frozen=True, eq=False)
class Scenario:
    """Posterior draws, a population and delta: all that the arm means depend on.

    Attributes
    ----------
    regions
        For each `where` of a component, 1 at the points that it covers.
    study
        The study whose own intercept and effect apply; otherwise the average study's do.
    learnt
        Scores by draw for the new levels and cells that a pilot holds, by their keys.
    weights
        The shares by draw, where a pilot has updated them; otherwise they are drawn when needed.
    within
        The whole target, on which the baseline is matched, where this is one profile in it.
    uptake
        Where it is not the trial's. It holds in every group that is averaged over.
    """

    description: Description
    draws: Draws
    population: Population
    quantity: Quantity
    seed: int
    delta: tuple[Drawn, ...] = ()
    regions: dict[str, Floats] = field(default_factory=dict)
    anchor: Anchor | None = None
    study: int | None = None
    weights: Floats | None = None
    learnt: dict[str, Floats] = field(default_factory=dict, kw_only=True)
    within: "Scenario | None" = None
    uptake: Uptake | None = None

    def with_components(self, components: Sequence[Component]) -> "Scenario":
        """This scenario with more components, freshly drawn."""
        drawn = (
            Drawn(c, c.draw_scores(len(self.draws), self.seed, self.description))
            for c in components
        )
        return replace(self, delta=(*self.delta, *drawn))

    def at(self, population: Population, regions: dict[str, Floats]) -> "Scenario":
        """The same draws at other points of the target. A baseline is still met on the whole."""
        if population is self.population:
            return self
        whole = self.within or self
        return replace(self, population=population, regions=regions, weights=None, within=whole)

    def posterior(self, rows: slice = slice(None)) -> Posterior:
        study = study_of(self.population.points, self.study)
        return Posterior.of(self.description, self.draws.take(rows), study)

    @cached_property
    def shifts(self) -> tuple[Shift, ...]:
        """Each component's values, as draws by arms."""
        return tuple(
            Shift(
                d.component,
                d.component.values(d.scores, self.posterior()),
                self.regions.get(d.component.where or ""),
            )
            for d in self.delta
        )

    def mask_of(self, shift: Shift) -> Floats | None:
        return self._chance_of_no_outcome if shift.component.on == "missing" else shift.mask

    @cached_property
    def _chance_of_no_outcome(self) -> Floats:
        return self.description.chance_of_no_outcome(self.population.points)

    def standardize(
        self,
        variants: Sequence[Sequence[Shift]] | None = None,
        groups: Any = None,
        count: int | None = None,
    ) -> Standardized:
        """Arm means under each list of shifts (by default its own), in each group of points.

        `groups` is groups by points, dense or sparse, and true for members; by default there is
        one, of everyone. With `count`, only the first draws are taken.
        Every variant and every call sees the same draws of the shares, so differences are paired.
        """
        variants = [self.shifts] if variants is None else variants
        points, mean = self.population.points, self.population.shares.mean
        members = np.ones((len(points), 1)) if groups is None else groups.T.astype(float)
        fixed = members * mean[:, None]
        correct, matched = self.quantity.corrector(points), self._matched_already(variants, count)

        def work(chunk: Chunk) -> Standardized:
            shares, found = chunk.shares @ members, []
            for position, variant in enumerate(variants):
                at = chunk.under(variant, correct)
                amount, other = (
                    at.amounts() if matched is None else matched[:, position, chunk.rows]
                )
                values = at.values(amount)
                drawn = np.stack([(own * chunk.shares) @ members for own in values], axis=-1)
                values = values if self.anchor is None else at.values(other)
                found.append(
                    (drawn, np.stack([own @ fixed for own in values], axis=-1), amount, other)
                )
            drawn, at_mean, *amounts = map(np.array, zip(*found, strict=True))
            with np.errstate(invalid="ignore", divide="ignore"):
                drawn, at_mean = drawn / shares[..., None], at_mean / fixed.sum(axis=0)[:, None]
            # A small group can be absent from a survey's replicate; its own mix then stands in.
            drawn = np.where(shares[..., None] > 0, drawn, at_mean)
            if self.uptake is not None:
                drawn, at_mean = chunk.at_uptake(self.uptake, drawn, at_mean, variants, members)
            return Standardized(drawn, at_mean, shares, np.array(amounts))

        parts = self.in_chunks(work, count)
        axes = {"means": 1, "at_mean_shares": 1, "shares": 0, "amounts": 2}
        whole = Standardized(
            *(np.concatenate([getattr(p, n) for p in parts], axis) for n, axis in axes.items())
        )
        if self.anchor is not None and self.within is None and count is None:
            self._matches.update({_key(v): whole.amounts[:, k] for k, v in enumerate(variants)})
        return whole

    def arm_means(self, inside: NDArray[Any] | None = None) -> Floats:
        """Draws by arms, over the points `inside` or over all."""
        return self.standardize(None, None if inside is None else inside[None]).means[0, :, 0]

    def averaged(self, work: Callable[..., Floats], inside: Any = True) -> Floats:
        """`work(posterior, points, etas, shares)` for those `inside`, joined over draws on axis 0.

        The linear predictors hold delta and any baseline, and each draw's shares sum to 1.
        """
        if self.uptake is not None:
            raise BayesTransportError(
                "uptake= gives each arm's mean, and not the whole distribution that this needs. "
                "Leave uptake= out, or transport one quantity at a time."
            )
        amounts = self._matched([self.shifts], None)[0, 0] if self.anchor else None
        at_mean = self.population.shares.mean * inside

        def one(chunk: Chunk) -> Floats:
            shares, at = chunk.shares * inside, chunk.under(self.shifts)
            shares = np.where(shares.sum(axis=1, keepdims=True) > 0, shares, at_mean)
            etas = at.etas
            if amounts is not None:
                etas = at.moved(amounts[chunk.rows], range(len(etas)))
            return work(
                at.posterior, chunk.points, etas, shares / shares.sum(axis=1, keepdims=True)
            )

        return np.concatenate(self.in_chunks(one))

    def in_chunks[T](self, work: "Callable[[Chunk], T]", count: int | None = None) -> list[T]:
        """`work` on a few draws at a time, in order."""
        points = self.population.points
        ready = predictions(self.description.outcome_model, points, study_of(points, self.study))
        # A level or cell that the trial lacks gets a draw from its block's prior, never a zero.
        scores = ready.draw_scores(len(self.draws), self.seed) | self.learnt

        def one(rows: slice) -> T:
            posterior = self.posterior(rows)
            etas = ready.predict(posterior, {key: own[rows] for key, own in scores.items()})
            return work(Chunk(self, rows, posterior, etas, self.shares(rows)))

        return in_threads(one, self.chunks(count or len(self.draws)), "Averaging")

    def chunks(self, count: int) -> list[slice]:
        return list(slices(count, max(8, CHUNK // len(self.population.points))))

    def shares(self, rows: slice) -> Floats:
        if self.weights is not None:
            return self.weights[rows]
        rng = np.random.default_rng([self.seed, 4, rows.start])
        return self.population.shares.draw(rng, rows.stop - rows.start)

    @cached_property
    def _matches(self) -> dict[Hashable, Floats]:
        """By variant, the amounts that have met the baseline. Each took a dozen passes to find."""
        return {}

    def _matched(self, variants: Sequence[Sequence[Shift]], count: int | None) -> Floats:
        """The amounts that meet the baseline on the whole target."""
        whole, keys = self.within or self, list(map(_key, variants))
        if all(key in whole._matches for key in keys):
            return np.stack([whole._matches[key] for key in keys], axis=1)
        moved = [
            [replace(s, mask=whole.regions.get(s.component.where or "")) for s in v]
            for v in variants
        ]
        return whole.standardize(moved, None, count).amounts

    def _matched_already(
        self, variants: Sequence[Sequence[Shift]], count: int | None
    ) -> Floats | None:
        """The same, or None where they must be found along with the sums."""
        if self.anchor is None:
            return None
        is_known = self.within is not None or all(_key(v) in self._matches for v in variants)
        return self._matched(variants, count) if is_known else None


def _key(variant: Sequence[Shift]) -> Hashable:
    return tuple((s.component, hashlib.sha256(s.values.tobytes()).digest()) for s in variant)


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some draws' linear predictors (one array for each arm) and shares, as draws by points."""

    scenario: Scenario
    rows: slice
    posterior: Posterior
    etas: list[Floats]
    shares: Floats
    shifts: Sequence[Shift] = ()
    correct: Corrector | None = None
    before_delta: Sequence[Floats] = ()
    # What no shift has touched, and so every variant shares: arms' means, and a baseline's amounts.
    untouched: dict[int | str, Any] = field(default_factory=dict)

    @property
    def points(self) -> pd.DataFrame:
        return self.scenario.population.points

    def under(self, variant: Sequence[Shift], correct: Corrector | None = None) -> "Chunk":
        """The same draws with delta, before any baseline is matched."""
        shifts = [
            replace(shift, values=shift.values[self.rows], mask=self.scenario.mask_of(shift))
            for shift in variant
            if shift.component.on != "uptake"
        ]
        etas = shifted(self.posterior, self.etas, shifts)
        under = replace(self, posterior=with_kept(self.posterior, shifts), before_delta=self.etas)
        return replace(under, etas=etas, shifts=shifts, correct=correct)

    def at_uptake(
        self,
        uptake: Uptake,
        drawn: Floats,
        at_mean: Floats,
        variants: Sequence[Sequence[Shift]],
        members: Any,
    ) -> tuple[Floats, Floats]:
        """Each variant's means in groups, at drawn and at mean shares, taken to another uptake."""
        description, population = self.scenario.description, self.scenario.population
        anyway, if_offered = takers(population.points, str(description.received))
        bounds, mean = self.scenario.quantity.bounds(description), population.shares.mean[None]
        with np.errstate(invalid="ignore", divide="ignore"):
            own, usual = (
                ((s * (if_offered - anyway)) @ members) / (s @ members) for s in (self.shares, mean)
            )
        own = np.where(np.isnan(own), usual, own)

        def moved(means: Floats, compliers: Floats) -> Floats:
            each = zip(means, variants, strict=True)
            return np.array([uptake.means(m, compliers, self.rows, v, bounds) for m, v in each])

        return moved(drawn, own), moved(at_mean, usual)

    def moved(self, amount: Floats, arms: Collection[int]) -> list[Floats]:
        """The linear predictors once every arm has moved by `amount`. Only `arms` are kept up."""
        amount, gain = amount * self.posterior.along(), baseline_gain(self.posterior)
        etas = list(self.etas)
        # What a centred component does to a point depends on where the point lies.
        centred = [s.component for s in self.shifts if s.component.centring]
        if bent := [arm for arm in arms if any(c.changes[arm] for c in centred)]:
            before = [eta + amount * gain[..., k, None] for k, eta in enumerate(self.before_delta)]
            after = shifted(self.posterior, before, self.shifts)
        for arm in arms:
            etas[arm] = after[arm] if arm in bent else etas[arm] + amount * gain[..., arm, None]
        return etas

    def values(self, amount: Floats) -> list[Floats]:
        """Each arm's quantity at the points, moved by the amount that matches a baseline."""
        values = self._means(range(len(self.etas)), self.scenario.quantity, amount)
        stated = next((s.mask for s in self.shifts if s.component.scale == "replace"), None)
        return values if self.correct is None else self.correct(values, self.rows, stated)

    def amounts(self) -> tuple[Floats, Floats]:
        """How far every arm must move for one to meet the baseline, at drawn and at mean shares."""
        if (anchor := self.scenario.anchor) is None:
            return np.zeros((len(self.shares), 1)), np.zeros((len(self.shares), 1))
        if anchor.carried == "log" and self._unmoved[anchor.arm].min() <= 0:
            raise BayesTransportError(
                "carry='ratio' needs means above 0, and some are not. Use carry='difference'."
            )

        if self._touches(anchor.arm):
            return self._matched(anchor)
        if "amounts" not in self.untouched:
            self.untouched["amounts"] = self._matched(anchor)
        return self.untouched["amounts"][0], self.untouched["amounts"][1]

    def _matched(self, anchor: Anchor) -> tuple[Floats, Floats]:
        sign = 1 if anchor.quantity.rises or anchor.carried is not None else -1

        def match(shares: Floats, start: Floats, step: float) -> Floats:
            def gap(amount: Floats) -> Floats:
                (means,) = self._means([anchor.arm], anchor.quantity, start + amount)
                mean = np.vecdot(means, shares)
                return np.asarray(mean - anchor.observed[self.rows])[:, None] * sign

            return start + solve(gap, len(start), step)

        step = self.scenario.description.prior_scale.width("delta_baseline")
        if anchor.carried in ("log", "logit"):  # the model's own link may be in outcome units
            step = 1.0
        drawn = match(self.shares, np.zeros((len(self.shares), 1)), step)
        return drawn, match(self.scenario.population.shares.mean, drawn, step / 10)

    def _touches(self, arm: int) -> bool:
        """Whether any shift bears on an arm. A quantity reads it, and at most the control too."""
        return any(shift.component.changes[[0, arm]].any() for shift in self.shifts)

    def _means(self, arms: Sequence[int], quantity: Quantity, amount: Floats) -> list[Floats]:
        anchor = self.scenario.anchor
        if anchor is not None and anchor.carried is not None:
            return [in_outcome_units(self._movers[arm](amount), arm, self.shifts) for arm in arms]
        etas = self.etas if anchor is None else self.moved(amount, {0, *arms})

        def of(arm: int) -> Any:
            if anchor is not None or self._touches(arm):
                return point_means(self.posterior, quantity, self.points, etas, arm, self.shifts)
            if arm not in self.untouched:
                self.untouched[arm] = quantity.of_arm(self.posterior, self.points, etas, arm)
            return self.untouched[arm]

        return list(map(of, arms))

    @cached_property
    def _movers(self) -> list[Callable[[Floats], Floats]]:
        assert self.scenario.anchor is not None
        return list(map(self.scenario.anchor.mover, self._unmoved))

    @cached_property
    def _unmoved(self) -> list[Floats]:
        quantity, arms = self.scenario.quantity, range(len(self.etas))
        return [quantity.of_arm(self.posterior, self.points, self.etas, arm) for arm in arms]
