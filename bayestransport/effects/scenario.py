"""Standardization: averaging each arm over a population, draw by draw, in bounded memory."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.arrays import CHUNK, NUMPY, Floats, Integers, in_threads, slices
from bayestransport.data.labels import encode
from bayestransport.data.participants import distinct
from bayestransport.effects.anchoring import Anchor, solve
from bayestransport.effects.arm_means import Shift, point_means, shifted
from bayestransport.effects.delta import Component
from bayestransport.effects.quantities import Posterior, Quantity
from bayestransport.inference.draws import Draws
from bayestransport.model.description import Description
from bayestransport.model.predictor import Block, Design, Predictor, cells_key
from bayestransport.populations.population import Population
from bayestransport.stored import stored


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
        points = len(self.population.points)
        members = np.ones((points, 1)) if groups is None else np.asarray(groups, dtype=float).T
        mean_shares = self.population.shares.mean
        fixed = members * mean_shares[:, None]
        linear = Linear(
            self.description.predictor,
            self.population.points,
            self.study,
            len(self.draws),
            self.seed,
        )

        def work(rows: slice) -> tuple[Floats, Floats, Floats]:
            posterior = self.posterior(rows)
            weights = self.population.shares.draw(
                np.random.default_rng([self.seed, 4, rows.start]), rows.stop - rows.start
            )
            etas, shares = linear.predict(posterior, rows), weights @ members
            # A small group can be absent from a survey's replicate; its own mix then stands in.
            present = shares[..., None] > 0
            drawn, at_mean = [], []
            for variant in variants:
                shifts = [replace(shift, values=shift.values[rows]) for shift in variant]
                means = self._point_means(posterior, etas, shifts, weights, rows)
                drawn.append(np.stack([(arm * weights) @ members for arm in means], axis=-1))
                if self.anchor is not None:
                    means = self._point_means(posterior, etas, shifts, mean_shares, rows)
                at_mean.append(np.stack([arm @ fixed for arm in means], axis=-1))
            with np.errstate(invalid="ignore", divide="ignore"):
                averaged = np.array(at_mean) / fixed.sum(axis=0)[:, None]
                return (
                    np.where(present, np.array(drawn) / shares[..., None], averaged),
                    averaged,
                    shares,
                )

        means, at_mean, shares = zip(
            *in_threads(work, list(slices(len(self.draws), max(8, CHUNK // points)))), strict=True
        )
        return Standardized(
            np.concatenate(means, axis=1), np.concatenate(at_mean, axis=1), np.concatenate(shares)
        )

    def _point_means(
        self,
        posterior: Posterior,
        etas: list[Floats],
        shifts: Sequence[Shift],
        weights: Floats,
        rows: slice,
    ) -> list[Floats]:
        etas, anchor = shifted(etas, shifts), self.anchor

        def means(arm: int, quantity: Quantity, amount: Any = None) -> Any:
            on_link = amount is not None and anchor is not None and anchor.carried is None
            values = point_means(
                posterior, quantity, etas[arm] + amount if on_link else etas[arm], arm, shifts
            )
            return (
                values
                if amount is None or anchor is None or on_link
                else anchor.move(values, amount)
            )

        def gap(amount: Floats) -> Floats:
            assert anchor is not None
            mean = (means(anchor.arm, self.quantity.observable, amount) * weights).sum(axis=1)
            return np.asarray(mean - anchor.observed[rows])[:, None]

        step = self.description.yardstick.width("delta_baseline")
        amount = None if anchor is None else solve(gap, len(etas[0]), step)
        return [means(arm, self.quantity, amount) for arm in range(len(etas))]


class Linear:
    """Each arm's linear predictor at some points.

    A level or cell that the trial lacks gets a new draw from its block's prior, never a zero.
    """

    def __init__(
        self, predictor: Predictor, points: pd.DataFrame, study: int | None, draws: int, seed: int
    ) -> None:
        features = predictor.features(points)
        self.designs: list[Design] = [
            predictor.design(features, arm, study) for arm in range(len(predictor.arms))
        ]
        self.newcomers = []
        for block, group, size in newcomers(predictor, points, features) if draws else ():
            rng = np.random.default_rng([seed, 5, zlib.crc32(block.name.encode())])
            scores = rng.standard_normal((draws, group.max() + 1, block.coding.shape[1]))
            self.newcomers.append((block, group, size * scores))

    def predict(self, posterior: Posterior, rows: slice = slice(None)) -> list[Any]:
        etas = [design.predict(posterior.coefficients) for design in self.designs]
        for block, group, scores in self.newcomers:
            for arm, coding in enumerate(block.coding):
                own = (scores[rows] @ coding * posterior.block_sd(block))[..., np.maximum(group, 0)]
                etas[arm] = etas[arm] + own * (group >= 0)
        return etas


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
