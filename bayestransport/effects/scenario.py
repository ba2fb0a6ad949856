"""Standardization: averaging each arm over a population, draw by draw, in bounded memory."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.arrays import CHUNK, NUMPY, Floats, Integers, slices
from bayestransport.data.labels import encode, label_key
from bayestransport.data.participants import distinct
from bayestransport.effects.adherence import arm_column
from bayestransport.effects.anchoring import Anchor, solve
from bayestransport.effects.arm_means import Shift, point_means, shifted
from bayestransport.effects.delta import Component
from bayestransport.effects.quantities import Posterior, Quantity
from bayestransport.inference.draws import Draws
from bayestransport.model.description import Description
from bayestransport.model.predictor import Block, Design, Predictor, cells_key
from bayestransport.populations.population import Population
from bayestransport.stored import stored
from bayestransport.threads import in_threads


@stored("drawn_component")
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


@stored("scenario")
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
        Scores by draw for the new levels and cells that a pilot holds, under their `new_keys`.
    weights
        The shares by draw, where a pilot has updated them; otherwise they are drawn when needed.
    within
        The whole target, on which the baseline is matched, where this is one profile in it.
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

    def with_components(self, components: Sequence[Component]) -> "Scenario":
        """This scenario with more components, freshly drawn."""
        drawn = (Drawn(c, c.draw_scores(len(self.draws), self.seed)) for c in components)
        return replace(self, delta=(*self.delta, *drawn))

    def posterior(self, rows: slice = slice(None)) -> Posterior:
        part = self.draws.take(rows)
        return Posterior(NUMPY, self.description, part.coefficients, part.parameters, self.study)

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

    def standardize(
        self, variants: Sequence[Sequence[Shift]] | None = None, groups: NDArray[Any] | None = None
    ) -> Standardized:
        """Arm means under each list of shifts (by default its own), in each group of points.

        `groups` is groups by points, true for members; by default there is one, of everyone.
        Every variant and every call sees the same draws of the shares, so differences are paired.
        """
        variants = [self.shifts] if variants is None else variants
        points = self.population.points
        members = np.ones((len(points), 1)) if groups is None else np.asarray(groups, dtype=float).T
        fixed = members * self.population.shares.mean[:, None]
        linear = Linear(
            self.description.predictor, points, self.study, len(self.draws), self.seed, self.learnt
        )
        correct, matched = self.quantity.corrector(points), self._matched_within(variants)

        def work(rows: slice) -> Standardized:
            posterior, weights = self.posterior(rows), self._weights(rows)
            etas, shares = linear.predict(posterior, rows), weights @ members
            means = np.empty((2, len(variants), *shares.shape, len(etas)))
            amounts = (
                np.zeros((2, len(variants), len(shares), 1))
                if matched is None
                else matched[:, :, rows]
            )
            for position, variant in enumerate(variants):
                shifts = [replace(shift, values=shift.values[rows]) for shift in variant]
                at = _Points(posterior, shifted(etas, shifts), shifts, self.anchor)
                stated = next((s.mask for s in shifts if s.component.scale == "replace"), None)
                for side, mix in enumerate((weights, self.population.shares.mean)):
                    if self.anchor is not None and matched is None:
                        amounts[side, position] = at.match(mix, rows)
                    if self.anchor is not None or not side:
                        values = [
                            at.means(a, self.quantity, amounts[side, position])
                            for a in range(len(etas))
                        ]
                        values = values if correct is None else correct(values, rows, stated)
                    for arm, own in enumerate(values):
                        means[side, position, ..., arm] = (
                            own @ fixed if side else (own * mix) @ members
                        )
            with np.errstate(invalid="ignore", divide="ignore"):
                drawn, at_mean = means[0] / shares[..., None], means[1] / fixed.sum(axis=0)[:, None]
            # A small group can be absent from a survey's replicate; its own mix then stands in.
            return Standardized(
                np.where(shares[..., None] > 0, drawn, at_mean), at_mean, shares, amounts
            )

        parts = in_threads(work, self._chunks())
        axes = {"means": 1, "at_mean_shares": 1, "shares": 0, "amounts": 2}
        return Standardized(
            *(np.concatenate([getattr(p, n) for p in parts], axis) for n, axis in axes.items())
        )

    def _chunks(self) -> list[slice]:
        return list(slices(len(self.draws), max(8, CHUNK // len(self.population.points))))

    def with_shares_kept(self) -> "Scenario":
        """The same scenario, quicker to standardize many times, if its shares are few enough to
        hold."""
        if len(self.draws) * len(self.population.points) > 128 * CHUNK:
            return self
        return replace(self, weights=np.concatenate(in_threads(self._weights, self._chunks())))

    def _weights(self, rows: slice) -> Floats:
        if self.weights is not None:
            return self.weights[rows]
        rng = np.random.default_rng([self.seed, 4, rows.start])
        return self.population.shares.draw(rng, rows.stop - rows.start)

    def _matched_within(self, variants: Sequence[Sequence[Shift]]) -> Floats | None:
        if self.anchor is None or (whole := self.within) is None:
            return None
        moved = [
            [replace(s, mask=whole.regions.get(s.component.where or "")) for s in v]
            for v in variants
        ]
        return whole.standardize(moved).amounts


@dataclass(frozen=True, eq=False)
class _Points:
    """Some draws' linear predictors, with delta, before any baseline is matched."""

    posterior: Posterior
    etas: list[Floats]
    shifts: Sequence[Shift]
    anchor: Anchor | None

    def means(self, arm: int, quantity: Quantity, amount: Floats) -> Any:
        if self.anchor is not None and self.anchor.carried is None:
            return point_means(self.posterior, quantity, self.etas[arm] + amount, arm, self.shifts)
        values = point_means(self.posterior, quantity, self.etas[arm], arm, self.shifts)
        return values if self.anchor is None else self.anchor.move(values, amount)

    def match(self, shares: Floats, rows: slice) -> Floats:
        """The amount by which every arm must move for one to meet the observed baseline."""
        anchor = self.anchor
        assert anchor is not None

        def gap(amount: Floats) -> Floats:
            mean = (self.means(anchor.arm, anchor.quantity, amount) * shares).sum(axis=1)
            return np.asarray(mean - anchor.observed[rows])[:, None]

        return solve(
            gap, len(self.etas[0]), self.posterior.description.yardstick.width("delta_baseline")
        )


class Linear:
    """Each arm's linear predictor at some points.

    A level or cell that the trial lacks gets a new draw from its block's prior, never a zero.
    """

    def __init__(
        self,
        predictor: Predictor,
        points: pd.DataFrame,
        study: int | None,
        draws: int,
        seed: int,
        learnt: dict[str, Floats] | None = None,
    ) -> None:
        frames = [_in_arm(points, arm) for arm in range(len(predictor.arms))]
        features = predictor.features(frames[0])
        self.designs: list[Design] = [
            predictor.design(features if frame is points else predictor.features(frame), arm, study)
            for arm, frame in enumerate(frames)
        ]
        self.newcomers = []
        for block, group, size in newcomers(predictor, frames[0], features) if draws else ():
            rng = np.random.default_rng([seed, 5, zlib.crc32(block.name.encode())])
            scores = rng.standard_normal((draws, group.max() + 1, block.coding.shape[1]))
            for position, key in enumerate(
                new_keys(predictor, block, points, group) if learnt else ()
            ):
                scores[:, position] = (learnt or {}).get(key, scores[:, position])
            self.newcomers.append((block, group, size * scores))

    def predict(self, posterior: Posterior, rows: slice = slice(None)) -> list[Any]:
        etas = [design.predict(posterior.coefficients) for design in self.designs]
        for block, group, scores in self.newcomers:
            for arm, coding in enumerate(block.coding):
                own = (scores[rows] @ coding * posterior.block_sd(block))[..., np.maximum(group, 0)]
                etas[arm] = etas[arm] + own * (group >= 0)
        return etas


def _in_arm(points: pd.DataFrame, arm: int) -> pd.DataFrame:
    """The points with any mediators at their values in one arm."""
    suffix = arm_column("", arm)
    own = {c.removesuffix(suffix): points[c] for c in points if c.endswith(suffix)}
    return points.assign(**own) if own else points


def newcomers(
    predictor: Predictor, points: pd.DataFrame, features: dict[str, Any]
) -> Iterator[tuple[Block, Integers, float]]:
    """Blocks in which some points are new: each point's new group or -1, and a
    group's relative SD."""
    for block in predictor.of_kind("prognostic", "modifier", "cell", "cell_effect"):
        if block.indexed:
            is_new, size = features[cells_key(block.source)] < 0, 1.0
            columns = [points[column] for column in predictor.groupings[block.source].cells]
        elif levels := (term := predictor.terms[block.source]).levels:
            columns = [term.factors[0].values(points)]
            # Two levels share one coefficient, their difference.
            is_new, size = encode(columns[0], levels) < 0, np.sqrt(0.5) if len(levels) == 2 else 1.0
        else:
            continue
        if is_new.any():
            group = np.full(len(points), -1)
            group[is_new] = distinct(*(column.cat.codes.to_numpy()[is_new] for column in columns))[
                0
            ]
            yield block, group, size


def new_keys(
    predictor: Predictor, block: Block, points: pd.DataFrame, group: Integers
) -> list[str]:
    """A name for each of a block's new groups that is the same in any table."""
    first = points.iloc[np.unique(group, return_index=True)[1][-(group.max() + 1) :]]
    if block.indexed:
        columns = [first[column] for column in predictor.groupings[block.source].cells]
    else:
        columns = [predictor.terms[block.source].factors[0].values(first)]
    return [repr([block.name, *map(label_key, cell)]) for cell in zip(*columns, strict=True)]
