"""A regression made ready to predict at some points, in each arm."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import matmul
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers, Ops, Tensor
from bayestransport.core.design import Design
from bayestransport.outcomes.protocols import Given
from bayestransport.regression.outcome_model import Predictions, StudyIndex
from bayestransport.regression.structure.coefficients import (
    Block,
    cells_key,
)
from bayestransport.tables.labels import encode, label_key
from bayestransport.tables.participants import distinct

if TYPE_CHECKING:
    from bayestransport.regression.structure.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Newcomers:
    """The members that some points add to a block.

    Attributes
    ----------
    member
        Each point's new member, or -1.
    keys
        A name for each member that is the same in any table.
    size
        A member's SD, relative to the block's.
    """

    block: Block
    member: Integers
    keys: list[str]
    size: float


class _InOneArm(NamedTuple):
    """A design whose dense part is the product of `factors`."""

    factors: tuple[Floats, ...]
    lookups: Design

    @classmethod
    def of(cls, folding: Floats, columns: Floats, lookups: Design) -> "_InOneArm":
        (width, folded), points = folding.shape, columns.shape[1]
        if (width + points) * folded <= width * points:
            return cls((folding, columns), lookups)
        # Folding would spare nothing. Each coefficient multiplies one column at most.
        own = (folding != 0).argmax(axis=1)
        return cls((folding.sum(axis=1, keepdims=True) * columns[own],), lookups)

    def predict(self, coefficients: Tensor) -> Tensor:
        dense = coefficients[..., : len(self.factors[0])]
        return self.lookups.added_to(reduce(matmul, self.factors, dense), coefficients)


class Linear(Predictions):
    """The designs for some points."""

    def __init__(
        self, predictor: "Predictor", frames: Sequence[pd.DataFrame], study: StudyIndex
    ) -> None:
        self.predictor = predictor
        self.is_new = np.asarray(-1 if study is None else study) < 0
        features = predictor.features(frames[0])
        shared = [predictor.folded(features, study, part) for part in predictor.parts]
        self.designs = []
        for arm, frame in enumerate(frames):
            own, dense = features, shared
            if frame is not frames[0]:
                own = predictor.features(frame)
                dense = [predictor.folded(own, study, part) for part in predictor.parts]
            self.designs.append(
                [
                    _InOneArm.of(maps[arm], columns, predictor.lookups(own, arm, study, None, part))
                    for (columns, maps), part in zip(dense, predictor.parts, strict=True)
                ]
            )
        self.newcomers = list(_newcomers(predictor, frames[0], features))

    @property
    def sizes(self) -> dict[str, int]:
        return {key: new.block.coding.shape[1] for new in self.newcomers for key in new.keys}

    def predict(self, given: Given, scores: Mapping[str, Tensor] | None = None) -> list[Tensor]:
        etas = self._at(given.ops, given.coefficients)
        if scores is None:
            return etas
        for new in self.newcomers:
            own = given.ops.stack([scores[key] for key in new.keys], axis=-2)
            sd = new.size * self.predictor.new_sd(new.block, given)
            along = self.predictor.along(new.block.part, given)
            for arm, coding in enumerate(new.block.coding):
                added = (own @ coding * sd)[..., np.maximum(new.member, 0)]
                etas[arm] = etas[arm] + added * (new.member >= 0) * along
        return etas

    def typical(self, given: Given) -> list[Floats]:
        return self._at(given.ops, given.coefficients.mean(axis=0))

    def _at(self, ops: Ops, coefficients: Tensor) -> list[Tensor]:
        predictor = self.predictor
        if predictor.products is not None and not self.is_new.all():
            coefficients = predictor.products.settled(coefficients)
        parts = [[design.predict(coefficients) for design in own] for own in self.designs]
        for block in predictor.blocks:
            if block.is_unpooled:  # then the intercept alone is not the average study's level
                level = coefficients[..., predictor.spans[block.name]].mean(axis=-1, keepdims=True)
                for own in parts:
                    own[predictor.parts.index(block.part)] += level * self.is_new
        return [own[0] if len(own) == 1 else ops.stack(own) for own in parts]


def _newcomers(
    predictor: "Predictor", points: pd.DataFrame, features: dict[str, Any]
) -> Iterator[Newcomers]:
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
            member, columns = np.full(len(points), -1), [column[is_new] for column in columns]
            member[is_new], first = distinct(*(column.cat.codes.to_numpy() for column in columns))
            cells = zip(*(column.iloc[first] for column in columns), strict=True)
            keys = [repr([block.name, *map(label_key, cell)]) for cell in cells]
            yield Newcomers(block, member, keys, size)
