"""Each arm's linear predictor at some points, with levels and cells that the trial lacks."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers, Tensor
from bayestransport.effects.quantities.base import Posterior
from bayestransport.effects.updates.adherence import in_arm
from bayestransport.evidence.participants import distinct
from bayestransport.regression.structure.predictor import Block, Predictor, cells_key
from bayestransport.tables.labels import encode, label_key

# The column in which the trial's own points hold the position of their study.
STUDY = "<study>"


def study_of(points: pd.DataFrame, study: int | None) -> int | Integers | None:
    """Each point's own study if the points say, and otherwise the one given."""
    return points[STUDY].to_numpy(dtype=np.int64) if STUDY in points else study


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


class Linear:
    """The designs for some points. `sizes` is the number of scores that each new member needs."""

    def __init__(
        self, predictor: Predictor, points: pd.DataFrame, study: int | Integers | None
    ) -> None:
        frames = [in_arm(points, arm) for arm in range(len(predictor.arms))]
        features = predictor.features(frames[0])
        by_arm = [features if own is frames[0] else predictor.features(own) for own in frames]
        self.designs = [
            [predictor.design(own, arm, study, part=part) for part in predictor.parts]
            for arm, own in enumerate(by_arm)
        ]
        self.newcomers = list(_newcomers(predictor, frames[0], features))
        self.sizes = {key: new.block.coding.shape[1] for new in self.newcomers for key in new.keys}

    def draw_scores(self, draws: int, seed: int) -> dict[str, Floats]:
        """Standard normal scores for the new members, each the same among any other points."""
        return {
            key: np.random.default_rng([seed, 5, zlib.crc32(key.encode())]).standard_normal(
                (draws, size)
            )
            for key, size in self.sizes.items()
        }

    def predict(
        self, posterior: Posterior, scores: Mapping[str, Tensor] | None = None
    ) -> list[Tensor]:
        """Each arm's linear predictor. Without `scores`, new members are at their block's mean.

        Where the outcome has several, they lie on a first axis.
        """
        parts = ([design.predict(posterior.coefficients) for design in own] for own in self.designs)
        etas = [own[0] if len(own) == 1 else posterior.ops.stack(own) for own in parts]
        if scores is None:
            return etas
        for new in self.newcomers:
            own = posterior.ops.stack([scores[key] for key in new.keys], axis=-2)
            sd = new.size * posterior.block_sd(new.block)
            for arm, coding in enumerate(new.block.coding):
                added = (own @ coding * sd)[..., np.maximum(new.member, 0)]
                etas[arm] = etas[arm] + added * (new.member >= 0) * posterior.along(new.block.part)
        return etas


def _newcomers(
    predictor: Predictor, points: pd.DataFrame, features: dict[str, Any]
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
