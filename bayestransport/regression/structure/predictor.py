"""The linear predictor: named blocks of coefficients, and their design for any rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers, Tensor
from bayestransport.core.design import Design
from bayestransport.outcomes.protocols import Given
from bayestransport.regression.outcome_model import OutcomeModel, StudyIndex
from bayestransport.regression.structure.coefficients import (
    Block,
    Parameter,
    cells_key,
    in_part,
)
from bayestransport.regression.structure.derived import Derived, derived_key
from bayestransport.regression.structure.predictions import Linear
from bayestransport.regression.structure.terms import Grouping, Term
from bayestransport.tables.labels import Label
from bayestransport.tables.participants import Participants

# The slope of the effect on a study's baseline, and each study's product of the two.
SLOPE, PRODUCT = "baseline_slope", "baseline_risk_effect"
STUDY_KINDS = ("study_intercept", "study_effect", PRODUCT)
FLEXIBLE_KINDS = ("flexible_prognostic", "flexible_modifier")


@dataclass(frozen=True, eq=False)
class Predictor(OutcomeModel):
    """The blocks in order, dense ones first, and what they multiply.

    `derived` holds a flexible model's curves, products and baseline risk.
    """

    arms: tuple[Label, ...]
    studies: tuple[Label, ...]
    terms: dict[str, Term]
    groupings: dict[str, Grouping]
    blocks: tuple[Block, ...]
    scales: tuple[Parameter, ...]
    derived: dict[str, Derived] = field(default_factory=dict)

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each block's coefficients lie, by block name."""
        ends = np.cumsum([block.size for block in self.blocks]).tolist()
        return {b.name: slice(end - b.size, end) for b, end in zip(self.blocks, ends, strict=True)}

    @cached_property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @cached_property
    def width(self) -> int:
        """The number of dense coefficients."""
        return sum(block.size for block in self.blocks if not block.indexed)

    @cached_property
    def shrunk(self) -> tuple[Block, ...]:
        """The blocks that have a local scale."""
        return tuple(block for block in self.blocks if block.shrinkage is not None)

    @cached_property
    def parts(self) -> tuple[str, ...]:
        """The names of the linear predictors. The first has none."""
        return tuple(dict.fromkeys(block.part for block in self.blocks))

    @property
    def may_curve(self) -> bool:
        return bool(self.derived)

    def at(self, frames: Sequence[pd.DataFrame], study: StudyIndex) -> Linear:
        return Linear(self, frames, study)

    def sd_of(self, block: str, given: Given) -> Tensor | None:
        return next((self.new_sd(own, given) for own in self.blocks if own.name == block), None)

    def between_studies(self, kind: str) -> dict[str, Floats]:
        return {block.part: block.coding for block in self.of_kind(kind)}

    def study_sd(self, kind: str, part: str, given: Given) -> Tensor:
        return self.new_sd(next(b for b in self.of_kind(kind) if b.part == part), given)

    def joined(self, part: str, other: "Predictor") -> "Predictor":
        """With `other`, which is over the same terms, as one more linear predictor."""
        blocks = (
            replace(block, part=part, scale=block.scale and in_part(part, block.scale))
            for block in other.blocks
        )
        scales = (replace(scale, name=in_part(part, scale.name)) for scale in other.scales)
        return replace(
            self,
            blocks=tuple(sorted((*self.blocks, *blocks), key=lambda block: block.indexed)),
            scales=(*self.scales, *scales),
        )

    def of_kind(self, *kinds: str) -> Iterator[Block]:
        return (block for block in self.blocks if block.kind in kinds)

    def per_coefficient(self, values: list[Any]) -> Any:
        """One value per block, repeated for its coefficients."""
        return np.repeat(values, [block.size for block in self.blocks])

    def features(self, frame: pd.DataFrame) -> dict[str, Any]:
        """Each term's columns and each grouping's positions, for conformed covariates."""
        found: dict[str, Any] = {name: term.columns(frame) for name, term in self.terms.items()}
        for name, column in self.derived.items():
            found[derived_key(name)] = column.columns(found)
        found |= {
            cells_key(name): grouping.index(frame) for name, grouping in self.groupings.items()
        }
        return found | {"": np.ones((len(frame), 1))}

    def design(
        self,
        features: Mapping[str, Any],
        arm: Integers | int,
        study: Integers | int | None = None,
        cluster: Integers | None = None,
        part: str = "",
    ) -> Design:
        """The design for rows in given arms. Without a study, that of the average study.

        A study, cluster or cell at position -1 adds nothing.
        """
        dense = np.zeros((len(features[""]), self.width), order="F")
        for block, source in self._sources(features, study, cluster, part, indexed=False):
            span, coding = self.spans[block.name], np.atleast_2d(block.coding[arm])
            contrasts = coding.shape[1]
            for k in range(contrasts):
                dense[:, span.start + k : span.stop : contrasts] = source * coding[:, k, None]
        return self.lookups(features, arm, study, cluster, part)._replace(
            dense=dense, width=self.width
        )

    def lookups(
        self,
        features: Mapping[str, Any],
        arm: Integers | int,
        study: Integers | int | None,
        cluster: Integers | None,
        part: str,
    ) -> Design:
        """The same without its dense columns."""
        rows, index, value = len(features[""]), [], []
        for block, source in self._sources(features, study, cluster, part, indexed=True):
            coding = block.coding[arm] if block.by_label is None else block.by_label[source, arm]
            coding, start = np.atleast_2d(coding), self.spans[block.name].start
            contrasts = coding.shape[1]
            for k in range(contrasts):
                if k < block.usual_contrasts or coding[:, k].any():
                    position = start + np.maximum(source, 0) * contrasts + k
                    index.append(np.broadcast_to(position, rows))
                    value.append(np.broadcast_to(coding[:, k] * (source >= 0), rows))
        shape = (len(index), rows)
        both = np.array(index, dtype=np.int64).reshape(shape), np.array(value).reshape(shape)
        return Design(np.zeros((rows, 0)), *both, 0, len(index))

    def folded(
        self, features: Mapping[str, Any], study: StudyIndex, part: str
    ) -> tuple[Floats, Floats]:
        """The distinct dense columns, and for each arm the map from coefficients to their slopes.

        Within one arm, a term's baseline and all its contrasts multiply the same column.
        """
        pairs = list(self._sources(features, study, None, part, indexed=False))
        sources = {id(source): source for _, source in pairs}
        ends = np.cumsum([0, *(source.shape[-1] for source in sources.values())])
        starts = dict(zip(sources, ends.tolist(), strict=False))
        columns = np.empty((ends[-1], len(features[""])))
        for key, source in sources.items():
            columns[starts[key] : starts[key] + source.shape[-1]] = np.atleast_2d(source).T
        maps = np.zeros((len(self.arms), self.width, len(columns)))
        for block, source in pairs:
            own = np.arange(block.size)
            column, contrast = np.divmod(own, block.coding.shape[1])
            places = self.spans[block.name].start + own, starts[id(source)] + column
            maps[:, *places] = block.coding[:, contrast]
        return columns, maps

    def _sources(
        self, features: Mapping[str, Any], study: Any, cluster: Any, part: str, *, indexed: bool
    ) -> Iterator[tuple[Block, Any]]:
        for block in self.blocks:
            if (block.part, block.indexed) == (part, indexed):
                source = self._source(block, features, study, cluster)
                if source is not None:
                    yield block, source

    def design_for(self, people: Participants, part: str = "") -> Design:
        """The design for people in their own arms, studies and clusters."""
        features = self.features(people.covariates)
        return self.design(features, people.arm, people.study, people.cluster, part)

    def new_sd(self, pooled: Block, given: Given) -> Tensor:
        """The SD of a new member of a block, with the part that went with groups' means."""
        sd = pooled.sd if pooled.scale is None else pooled.sd * given.parameters[pooled.scale]
        if pooled.is_unpooled:
            # The prior says nothing of a new study, so the studies' own spread stands in.
            own = given.coefficients[..., self.spans[pooled.name]]
            for block in self.of_kind("allocation"):
                assert block.group_means is not None
                columns = block.group_means.columns(
                    np.arange(pooled.size), np.ones((pooled.size, 1))
                )
                if block.part == pooled.part:
                    own = own + given.coefficients[..., self.spans[block.name]] @ columns.T
            return own.std(axis=-1, keepdims=True)
        parts = [
            given.coefficients[..., self.spans[block.name]] @ np.kron(means.root, block.coding).T
            for block in self.blocks
            if (means := block.group_means) is not None
            and means.root is not None
            and (means.kind, means.source, block.part) == (pooled.kind, pooled.source, pooled.part)
        ]
        if not parts:
            return sd
        squares = sum(parts[1:], parts[0]) ** 2
        return (sd**2 + squares.sum(axis=-1, keepdims=True) / (pooled.coding**2).sum()) ** 0.5

    @cached_property
    def products(self) -> "Products | None":
        """How the studies' baselines modify their effects, if the model says that they do."""
        if SLOPE not in self.spans:
            return None
        studies, count = np.arange(len(self.studies)), len(self.studies)
        levels, places = np.zeros((2, count, self.size))
        for block in self.blocks:
            means, span = block.group_means, self.spans[block.name]
            if block.kind == "study_intercept":
                levels[:, span] = np.eye(count) - block.is_unpooled / count
            elif means is not None and means.kind in STUDY_KINDS and not means.term:
                columns = means.columns(studies, np.ones((count, 1)))
                levels[:, span] = np.kron(columns, block.coding[0])
        places[:, self.spans[PRODUCT]] = np.eye(count)
        slope = (np.arange(self.size) == self.spans[SLOPE].start).astype(float)
        return Products(levels, slope, places, 1 - places.sum(axis=0))

    def count(self, name: str) -> int:
        """The number of labels in a block, or 0 if the model lacks it."""
        return sum(len(block.labels) for block in self.blocks if block.name == name)

    def own_design(self, arm: Integers, terms: Mapping[str, tuple[Integers, Floats]]) -> Design:
        """A design on the outcome's own blocks, of which any that the model lacks is passed over.

        `terms` gives, by block name, positions among its labels and what they are multiplied by,
        each as look-ups by rows.
        """
        index, value = [np.zeros((0, len(arm)), dtype=np.int64)], [np.zeros((0, len(arm)))]
        for block in (block for block in self.blocks if block.name in terms):
            for label, factor in zip(*terms[block.name], strict=True):
                contrasts = block.coding.shape[1]
                first = self.spans[block.name].start + label * contrasts
                index.append(first + np.arange(contrasts)[:, None])
                value.append(factor * block.coding[arm].T)
        lookups = np.vstack(index), np.vstack(value)
        return Design(np.zeros((len(arm), 0)), *lookups, 0, len(lookups[0]))

    def _source(self, block: Block, features: Mapping[str, Any], study: Any, cluster: Any) -> Any:
        if (means := block.group_means) is not None:
            group = features[cells_key(means.source)] if means.source else cluster
            group = study if means.kind in STUDY_KINDS else group
            return None if group is None else means.columns(group, features[means.term])
        if block.kind in STUDY_KINDS:
            return study
        if block.kind == "cluster_effect":
            return cluster
        if block.kind in FLEXIBLE_KINDS:
            return features[derived_key(block.source)]
        if not block.indexed:
            return features[block.source]
        return features[cells_key(block.source)] if block.source else None


@dataclass(frozen=True, eq=False)
class Products:
    """Each study's baseline, `levels @ coefficients`, times the slope.

    `slope` and `places` pick out that coefficient and the products, and `kept` all but those.
    """

    levels: Floats
    slope: Floats
    places: Floats
    kept: Floats

    def settled(self, coefficients: Tensor) -> Tensor:
        """The coefficients with the products worked out."""
        products = (coefficients @ self.levels.T) * (coefficients @ self.slope[:, None])
        return coefficients * self.kept + products @ self.places
