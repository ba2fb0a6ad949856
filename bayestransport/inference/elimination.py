"""Normal coefficients given the scales: integrated out, and drawn, for many scales at once.

The precision matrix is an arrow. Coefficients of different studies, clusters or cells do not meet
in the likelihood, so they are eliminated in small independent groups, and only the rest is dense.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayestransport.arrays import Floats, Integers
from bayestransport.model.predictor import Predictor

# With this few coefficients one dense factorization is quicker.
_ALL_DENSE = 32
_LARGEST_GROUP = 64
# Keeps the factorization alive when the data outweigh the prior by more than a double can hold.
_JITTER = 1 + 1e-12


def independent_groups(predictor: Predictor, pattern: Any) -> list[Integers]:
    """Coefficients that can be eliminated apart: for each group size, groups by members."""
    indexed = sorted((b for b in predictor.blocks if b.indexed), key=lambda block: -block.size)
    if predictor.size <= _ALL_DENSE or not indexed:
        return []
    from scipy.sparse.csgraph import connected_components

    members, labels = np.zeros((2, 0), dtype=np.int64)
    for block in indexed:
        span = predictor.spans[block.name]
        wider = np.concatenate([members, np.arange(span.start, span.stop)])
        _, found = connected_components(pattern[wider][:, wider] != 0, directed=False)
        if np.bincount(found).max() <= _LARGEST_GROUP:
            members, labels = wider, found
    order = np.argsort(labels, kind="stable")
    sizes = np.bincount(labels)[labels[order]]
    return [members[order][sizes == size].reshape(-1, size) for size in np.unique(sizes)]


@dataclass(frozen=True, eq=False)
class Solution:
    """For each setting: the log of the integral, and the coefficients (settings, size, columns)."""

    log_integral: Floats
    coefficients: Floats


class Arrow:
    """Integrates exp(b @ x - x @ A @ x / 2), where A is a weighted sum of fixed matrices plus a
    diagonal."""

    def __init__(self, matrices: Sequence[Any], groups: Sequence[Integers]) -> None:
        self.size = matrices[0].shape[0]
        self.groups = groups
        local = np.concatenate([np.zeros(0, dtype=np.int64), *(group.ravel() for group in groups)])
        self.rest = np.setdiff1d(np.arange(self.size), local)
        self.corner = np.array([m[self.rest][:, self.rest].toarray() for m in matrices])
        self.inner, self.edges = [], []
        for group in groups:
            rows, columns = (
                axis.ravel() for axis in np.broadcast_arrays(group[:, :, None], group[:, None])
            )
            inner = [m[rows, columns].reshape(*group.shape, -1) for m in matrices]
            edges = [
                m[group.ravel()][:, self.rest].toarray().reshape(*group.shape, -1) for m in matrices
            ]
            self.inner.append(np.array(inner))
            self.edges.append(np.array(edges))

    @property
    def footprint(self) -> int:
        """Numbers held for one setting."""
        return int(sum(part[0].size for part in (self.corner, *self.inner, *self.edges)))

    @property
    def cost(self) -> float:
        """Rough operations for one setting, counting the overhead of each small factorization."""
        width = len(self.rest)
        return float(width**3 + (self.size - width) * (width**2 + 20 * width + 4000))

    def solve(
        self, weights: Floats, diagonal: Floats, linear: Floats, noise: Floats | None = None
    ) -> Solution:
        """One setting per row of the arguments.

        `noise` (settings, size, columns) is standard normal for draws; without it, the mean.
        """
        noise = np.zeros((len(weights), self.size, 1)) if noise is None else noise
        corner = _with_diagonal(np.tensordot(weights, self.corner, 1), diagonal[:, self.rest])
        right = linear[:, self.rest, None].copy()
        log_integral = np.zeros(len(weights))
        eliminated = []
        for group, inner, edges in zip(self.groups, self.inner, self.edges, strict=True):
            inverse = _inverse_factor(
                _with_diagonal(np.tensordot(weights, inner, 1), diagonal[:, group])
            )
            edge = (inverse @ np.tensordot(weights, edges, 1)).reshape(len(weights), group.size, -1)
            own = (inverse @ linear[:, group, None]).reshape(len(weights), group.size, 1)
            corner -= edge.mT @ edge
            right -= edge.mT @ own
            log_integral += _log_diagonal(inverse).sum(axis=1) + (own**2).sum(axis=(1, 2)) / 2
            eliminated.append((group, inverse, edge, own))
        factor = np.linalg.cholesky(corner)
        own = _substitute(factor, right)
        log_integral += (own**2).sum(axis=(1, 2)) / 2 - _log_diagonal(factor)
        values = np.empty_like(noise)
        flipped = factor.mT[:, ::-1, ::-1]
        values[:, self.rest] = rest = _substitute(flipped, (own + noise[:, self.rest])[:, ::-1])[
            :, ::-1
        ]
        for group, inverse, edge, own in eliminated:
            white = (own - edge @ rest + noise[:, group.ravel()]).reshape(
                len(weights), *group.shape, -1
            )
            values[:, group] = inverse.mT @ white
        return Solution(log_integral, values)


def _with_diagonal(matrices: Floats, diagonal: Floats) -> Floats:
    view = np.einsum("...ii->...i", matrices)
    view += diagonal
    view *= _JITTER
    return matrices


def _log_diagonal(matrices: Floats) -> Floats:
    return np.asarray(np.log(np.einsum("...ii->...i", matrices)).sum(axis=-1))


def _inverse_factor(matrices: Floats) -> Floats:
    if matrices.shape[-1] == 1:
        return matrices**-0.5
    identity = np.broadcast_to(np.eye(matrices.shape[-1]), matrices.shape)
    return _substitute(np.linalg.cholesky(matrices), identity)


def _substitute(lower: Floats, right: Floats) -> Floats:
    """Solve a stack of lower triangular systems, a row at a time across the whole stack.

    NumPy's stacked solver would factorize each matrix again, and SciPy's loops over the stack.
    """
    solved = np.empty(right.shape)
    for row in range(lower.shape[-1]):
        known = np.einsum("...j,...jk->...k", lower[..., row, :row], solved[..., :row, :])
        solved[..., row, :] = (right[..., row, :] - known) / lower[..., row, row, None]
    return solved
