"""The linear predictor: named blocks of coefficients, and their design for any rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers, Tensor
from bayestransport.core.stored import stored
from bayestransport.regression.priors.stated import Prior
from bayestransport.regression.structure.terms import Grouping, Term
from bayestransport.tables.labels import Label

STUDY_KINDS = ("study_intercept", "study_effect")
# These vary with time, not with covariates: see hazard.py.
HAZARD_KINDS = ("hazard_shape", "study_hazard_shape", "arm_hazard_shape")


@stored("parameter")
@dataclass(frozen=True)
class Parameter:
    """A positive unknown: the SD of a block, or a family's own parameter."""

    name: str
    meaning: str
    prior: Prior
    is_default: bool = True
    by_arm: bool = False
    typical: float = 1.0  # of the default prior, and so of the data


@stored("block")
@dataclass(frozen=True, eq=False)
class Block:
    """Coefficients that share a prior: one for each label and each column of `coding`.

    Attributes
    ----------
    kind
        The block's variable in the posterior, such as "modifier".
    source
        The term or grouping that it multiplies, if any.
    coding
        Arms by contrasts. One column of ones where the block does not depend on the arm.
    mean, sd
        Each coefficient is Normal(mean, sd), with `sd` multiplied by the parameter named `scale`.
    prior
        The prior as the user would state it. One that is not Normal replaces the above.
    """

    kind: str
    source: str
    labels: tuple[Label, ...]
    coding: Floats
    mean: float = 0.0
    sd: float = 1.0
    scale: str | None = None
    prior: Prior | None = None
    is_default: bool = True
    indexed: bool = False

    @property
    def name(self) -> str:
        return f"{self.kind}[{plain_name(self.source)}]" if self.source else self.kind

    @property
    def size(self) -> int:
        return len(self.labels) * int(self.coding.shape[1])

    @property
    def is_normal(self) -> bool:
        return self.prior is None or self.prior.name == "Normal"


class Design(NamedTuple):
    """A design matrix: dense columns for the first coefficients, and a few look-ups per row.

    Row i adds `value[k, i]` times coefficient `index[k, i]` for each k.
    """

    dense: Tensor
    index: Tensor
    value: Tensor
    width: int
    lookups: int

    def predict(self, coefficients: Tensor) -> Tensor:
        """The linear predictor, with rows on the last axis. Serves NumPy and PyTensor."""
        eta = coefficients[..., : self.width] @ self.dense.T
        if self.lookups > 4:
            return eta + (coefficients[..., self.index] * self.value).sum(axis=-2)
        for k in range(self.lookups):
            eta = eta + coefficients[..., self.index[k]] * self.value[k]
        return eta

    def take(self, rows: Any) -> "Design":
        return self._replace(
            dense=self.dense[rows], index=self.index[:, rows], value=self.value[:, rows]
        )

    def sparse(self, size: int) -> Any:
        """The look-ups as a matrix over the coefficients past the dense ones."""
        from scipy import sparse

        rows = np.tile(np.arange(len(self.dense)), self.lookups)
        entries = (self.value.ravel(), (rows, self.index.ravel() - self.width))
        return sparse.csr_array(entries, shape=(len(self.dense), size - self.width))

    def matrix(self, size: int) -> Any:
        """All of it as a sparse matrix."""
        from scipy import sparse

        return sparse.hstack([sparse.csr_array(self.dense), self.sparse(size)], format="csr")

    def transposed_times(self, vector: Floats, size: int) -> Floats:
        """X'v."""
        total = np.bincount(self.index.ravel(), (self.value * vector).ravel(), size).astype(float)
        total[: self.width] = vector @ self.dense
        return total

    def gram(self, weights: Floats, size: int) -> Any:
        """X'WX: a sparse matrix if there are look-ups, else a plain one, which needs no import."""
        weighted = self.dense * weights[:, None]
        corner = self.dense.T @ weighted
        if size == self.width:
            return corner
        from scipy import sparse

        lookups = self.sparse(size)
        edge = sparse.csr_array(lookups.T @ weighted)
        inner = lookups.T @ lookups.multiply(weights[:, None])
        return sparse.block_array([[sparse.csr_array(corner), edge.T], [edge, inner]], format="csr")


@stored("predictor")
@dataclass(frozen=True, eq=False)
class Predictor:
    """The blocks in order, dense ones first, and what they multiply.

    `allocation` holds, by study, each arm's share of the study less its average over studies.
    `row_allocation` is the same among the studies that have people's own rows, and zero for others.
    """

    arms: tuple[Label, ...]
    studies: tuple[Label, ...]
    terms: dict[str, Term]
    groupings: dict[str, Grouping]
    blocks: tuple[Block, ...]
    scales: tuple[Parameter, ...]
    allocation: Floats
    row_allocation: Floats

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each block's coefficients lie, by block name."""
        ends = np.cumsum([block.size for block in self.blocks]).tolist()
        return {b.name: slice(end - b.size, end) for b, end in zip(self.blocks, ends, strict=True)}

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def width(self) -> int:
        """The number of dense coefficients."""
        return sum(block.size for block in self.blocks if not block.indexed)

    def of_kind(self, *kinds: str) -> Iterator[Block]:
        return (block for block in self.blocks if block.kind in kinds)

    def per_coefficient(self, values: list[Any]) -> Any:
        """One value per block, repeated for its coefficients."""
        return np.repeat(values, [block.size for block in self.blocks])

    def features(self, frame: pd.DataFrame) -> dict[str, Any]:
        """Each term's columns and each grouping's positions, for conformed covariates."""
        found: dict[str, Any] = {name: term.columns(frame) for name, term in self.terms.items()}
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
    ) -> Design:
        """The design for rows in given arms. Without a study, that of the average study.

        A cluster or cell at position -1 adds nothing.
        """
        rows = len(features[""])
        dense = np.zeros((rows, self.width), order="F")
        index, value = [], []
        for block in self.blocks:
            source = self._source(block, features, study, cluster)
            if source is None:
                continue
            span, coding = self.spans[block.name], np.atleast_2d(block.coding[arm])
            contrasts = coding.shape[1]
            for k in range(contrasts):
                if block.indexed:
                    index.append(
                        np.broadcast_to(span.start + np.maximum(source, 0) * contrasts + k, rows)
                    )
                    value.append(np.broadcast_to(coding[:, k] * (source >= 0), rows))
                else:
                    dense[:, span.start + k : span.stop : contrasts] = source * coding[:, k, None]
        shape = (len(index), rows)
        lookups = np.array(index, dtype=np.int64).reshape(shape), np.array(value).reshape(shape)
        return Design(dense, *lookups, self.width, len(index))

    def _source(self, block: Block, features: Mapping[str, Any], study: Any, cluster: Any) -> Any:
        if block.kind in HAZARD_KINDS:
            return None
        if block.kind == "allocation":
            return None if study is None else np.atleast_2d(self.allocation[study])
        if block.kind == "allocation_slope":
            if study is None:
                return None
            product = (
                features[block.source][:, :, None]
                * np.atleast_2d(self.row_allocation[study])[:, None]
            )
            return product.reshape(len(product), -1)
        if block.kind in STUDY_KINDS:
            return study
        if block.kind == "cluster_effect":
            return cluster
        return features[cells_key(block.source) if block.indexed else block.source]


def plain_name(text: str) -> str:
    """A name that PyMC and netCDF accept: both give a slash a meaning."""
    return text.replace("/", " over ")


def cells_key(name: str) -> str:
    """Where a grouping's positions are kept, apart from a product term of the same name."""
    return f"\0{name}"
