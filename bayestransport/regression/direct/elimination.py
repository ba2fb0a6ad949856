"""Normal coefficients given the scales: integrated out, and drawn, for many scales at once.

The precision matrix is an arrow. Coefficients of different studies, clusters or cells do not meet
in the likelihood, so they are eliminated in small independent groups, and only the rest is dense.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayestransport.core.arrays import Floats, Integers, slices
from bayestransport.regression.structure.predictor import Predictor

# With this few coefficients one dense factorization is quicker.
_ALL_DENSE = 32
# Keeps the factorization alive when the data outweigh the prior by more than a double can hold.
_JITTER = 1 + 1e-12
_ROWS = 16
# The fewest dense coefficients that are worth solving apart.
_LEAST_APART = 30


def _cost(rest: int, sizes: Integers, columns: Integers) -> float:
    """Rough nanoseconds for one setting, given each group's members and the columns it meets."""
    return float(
        rest**3 / 60 + 5 * rest**2 + (sizes * columns * (2.0 * sizes + columns / 10 + 4)).sum()
    )


def independent_groups(predictor: Predictor, pattern: Any) -> list[Integers]:
    """Coefficients that can be eliminated apart: for each group size, groups by members."""
    indexed = sorted((b for b in predictor.blocks if b.indexed), key=lambda block: -block.size)
    if predictor.size <= _ALL_DENSE or not indexed:
        return []
    from scipy.sparse.csgraph import connected_components

    members, labels, kinds = np.zeros((3, 0), dtype=np.int64)
    least = _cost(predictor.size, members, members)
    for block in indexed:
        span = predictor.spans[block.name]
        wider = np.concatenate([members, np.arange(span.start, span.stop)])
        rows = pattern[wider] != 0
        _, found = connected_components(rows[:, wider], directed=False)
        sizes, (row, column) = np.bincount(found), rows.nonzero()
        met = np.bincount(
            np.unique(found[row].astype(np.int64) * predictor.size + column) // predictor.size,
            minlength=len(sizes),
        )
        if (cost := _cost(predictor.size - len(wider), sizes, np.maximum(met, sizes))) < least:
            # Groups that meet nothing else, as those with no data, make a cheap batch apart.
            members, labels, kinds, least = wider, found, 2 * sizes + (met > sizes), cost
    order = np.argsort(labels, kind="stable")
    kinds = kinds[labels[order]]
    return [members[order][kinds == kind].reshape(-1, kind // 2) for kind in np.unique(kinds)]


@dataclass(frozen=True, eq=False)
class Solution:
    """For each setting: the log of the integral, and the coefficients at any normal scores.

    Scores and coefficients are (settings, size, columns). Scores of zero give the mean. `arrays`
    hold all that `at` knows of the settings, each on its first axis.
    """

    log_integral: Floats
    at: Callable[[Floats], Floats]
    arrays: tuple[Floats, ...]


class _Batch:
    """Groups of one size, each with the remaining coefficients that it meets.

    Arrays are (setting, member, column, group). With the groups last, one step of the elimination
    is one pass over all of them, which is ten times quicker than a factorization of each.
    """

    def __init__(self, matrices: Sequence[Any], groups: Integers, rest: Integers) -> None:
        from scipy import sparse

        self.members = members = groups.T
        rows, columns = np.broadcast_arrays(members[:, None], members[None])
        inner = [m[rows.ravel(), columns.ravel()].reshape(rows.shape) for m in matrices]
        edges = np.array(
            [m[members.ravel()][:, rest].toarray().reshape(*members.shape, -1).mT for m in matrices]
        )
        meets = edges.any(axis=(0, 1))
        most = int(meets.sum(axis=0).max())
        # A cell meets only its own levels among many. A study meets every slope.
        self.neighbours = (
            np.argsort(~meets, axis=0, kind="stable")[:most] if 4 * most < len(rest) else None
        )
        if self.neighbours is not None:
            edges = np.take_along_axis(edges, self.neighbours[None, None], axis=2)
            own = np.vstack([self.neighbours, np.full(len(groups), len(rest))])
            places = (own[:, None] * (len(rest) + 1) + own[None]).ravel()
            entries = np.ones(len(places)), (places, np.arange(len(places)))
            self.gather = sparse.csr_array(entries, shape=((len(rest) + 1) ** 2, len(places)))
        # The last column is left for the linear term.
        self.rows = np.pad(np.concatenate([inner, edges], axis=2), ((0, 0), (0, 0), (0, 1), (0, 0)))

    def eliminate(
        self, weights: Floats, diagonal: Floats, linear: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The rows in Cholesky form, their log determinant, and what they take from the rest."""
        size, rows = len(self.members), np.tensordot(weights, self.rows, 1)
        rows[:, :, -1] = linear[:, self.members]
        own = np.arange(size)
        rows[:, own, own] = (rows[:, own, own] + diagonal[:, self.members]) * _JITTER
        for j in own:
            rows[:, j, j:] *= rows[:, j, j, None] ** -0.5
            rows[:, j + 1 :, j + 1 :] -= rows[:, j, j + 1 : size, None] * rows[:, j, None, j + 1 :]
        white, log_determinant = rows[:, :, size:], np.log(rows[:, own, own]).sum(axis=(1, 2))
        if self.neighbours is None:
            stacked = white.swapaxes(1, 2).reshape(len(weights), white.shape[2], -1)
            return rows, log_determinant, stacked @ stacked.mT
        products = np.einsum("smag,smbg->sabg", white, white).reshape(len(weights), -1)
        side = math.isqrt(self.gather.shape[0])
        return (
            rows,
            log_determinant,
            np.array([self.gather @ p for p in products]).reshape(-1, side, side),
        )

    def recover(self, rows: Floats, rest: Floats, noise: Floats) -> Floats:
        """The groups' coefficients given the others, as (setting, member, group, draw)."""
        size = len(self.members)
        edges = rows[:, :, size:-1]
        if self.neighbours is None:
            explained = edges.mT @ rest[:, None]
        else:
            explained = np.einsum("smag,sagd->smgd", edges, rest[:, self.neighbours])
        values = rows[:, :, -1, :, None] - explained + noise[:, self.members]
        for j in reversed(range(size)):
            values[:, j] /= rows[:, j, j, :, None]
            values[:, :j] -= rows[:, :j, j, :, None] * values[:, j, None]
        return np.asarray(values)


class Arrow:
    """Integrates exp(b @ x - x @ A @ x / 2).

    A is a weighted sum of fixed matrices plus a diagonal.
    """

    def __init__(self, matrices: Sequence[Any], groups: Sequence[Integers]) -> None:
        self.size = matrices[0].shape[0]
        local = np.concatenate([np.zeros(0, dtype=np.int64), *(group.ravel() for group in groups)])
        self.rest = np.setdiff1d(np.arange(self.size), local)
        corners = [matrix[self.rest][:, self.rest] for matrix in matrices]
        dense = [c if isinstance(c, np.ndarray) else c.toarray() for c in corners]
        # One more row takes the linear term, so that the factorization also solves for it.
        self.corner = np.pad(dense, ((0, 0), (0, 1), (0, 1)))
        self.batches = [_Batch(matrices, members, self.rest) for members in groups]

    @property
    def footprint(self) -> int:
        """Numbers held for one setting."""
        return int(self.corner[0].size + sum(batch.rows[0].size for batch in self.batches))

    @property
    def cost(self) -> float:
        """Rough nanoseconds for one setting."""
        shapes = np.array([batch.rows.shape[1:] for batch in self.batches], dtype=np.int64).reshape(
            -1, 3
        )
        return _cost(len(self.rest), *np.repeat(shapes[:, :2], shapes[:, 2], axis=0).T)

    def solve(self, weights: Floats, diagonal: Floats, linear: Floats) -> Solution:
        """One setting per row of the arguments."""
        corner, own = np.tensordot(weights, self.corner, 1), np.arange(len(self.rest))
        corner[:, own, own] = (corner[:, own, own] + diagonal[:, self.rest]) * _JITTER
        corner[:, :-1, -1], log_integral = linear[:, self.rest], np.zeros(len(weights))
        eliminated = [batch.eliminate(weights, diagonal, linear) for batch in self.batches]
        for _, log_determinant, squares in eliminated:
            corner -= squares
            log_integral += squares[:, -1, -1] / 2 - log_determinant
        corner[:, -1, -1] = np.finfo(float).max
        factor = np.linalg.cholesky(corner.mT).mT  # in LAPACK's own order, which is quicker
        factor, white = factor[:, :-1, :-1], factor[:, :-1, -1:]
        log_integral += (white**2).sum(axis=(1, 2)) / 2 - np.log(factor[:, own, own]).sum(axis=1)
        parts = [rows for rows, _, _ in eliminated]

        def at(scores: Floats) -> Floats:
            values = np.empty_like(scores)
            values[:, self.rest] = rest = _substitute(factor, white + scores[:, self.rest])
            for batch, rows in zip(self.batches, parts, strict=True):
                values[:, batch.members] = batch.recover(rows, rest, scores)
            return values

        return Solution(log_integral, at, (factor, white, *parts))


class Apart:
    """An `Arrow` for each set of coefficients that meets no other, as competing events' do."""

    def __init__(
        self, matrices: Sequence[Any], groups: Sequence[Integers], sets: Sequence[Integers]
    ) -> None:
        self.size, self.sets = matrices[0].shape[0], sets
        self.arrows = []
        for own in sets:
            inside = (each[np.isin(each[:, 0], own)] for each in groups)
            numbered = [np.searchsorted(own, each) for each in inside if len(each)]
            self.arrows.append(Arrow([matrix[own][:, own] for matrix in matrices], numbered))
        self.footprint = sum(arrow.footprint for arrow in self.arrows)
        self.cost = sum(arrow.cost for arrow in self.arrows)

    def solve(self, weights: Floats, diagonal: Floats, linear: Floats) -> Solution:
        each = zip(self.sets, self.arrows, strict=True)
        found = [arrow.solve(weights, diagonal[:, own], linear[:, own]) for own, arrow in each]

        def at(scores: Floats) -> Floats:
            values = np.empty_like(scores)
            for own, solution in zip(self.sets, found, strict=True):
                values[:, own] = solution.at(scores[:, own])
            return values

        arrays = tuple(array for solution in found for array in solution.arrays)
        return Solution(np.sum([own.log_integral for own in found], axis=0), at, arrays)


def arrow_for(matrices: Sequence[Any], groups: Sequence[Integers]) -> Arrow | Apart:
    """Split in two if the largest set of dense coefficients leaves many out."""
    is_dense = np.ones(matrices[0].shape[0], dtype=bool)
    for members in groups:
        is_dense[members] = False
    if isinstance(matrices[0], np.ndarray) or is_dense.sum() < 2 * _LEAST_APART:
        return Arrow(matrices, groups)
    from scipy.sparse.csgraph import connected_components

    _, labels = connected_components(sum(abs(matrix) for matrix in matrices) != 0, directed=False)
    inside = labels == np.bincount(labels[is_dense]).argmax()
    straddles = any(np.ptp(inside[members] * 1, axis=1).any() for members in groups)
    if straddles or np.bincount(inside[is_dense], minlength=2).min() < _LEAST_APART:
        return Arrow(matrices, groups)
    return Apart(matrices, groups, [np.flatnonzero(inside), np.flatnonzero(~inside)])


def _substitute(upper: Floats, right: Floats) -> Floats:
    """Solve a stack of upper triangular systems, a few rows at a time across the whole stack.

    NumPy's stacked solver would factorize each matrix again, and SciPy's takes one at a time.
    """
    solved, pivots = right.copy(), upper.diagonal(axis1=1, axis2=2)[..., None]
    for rows in reversed(list(slices(upper.shape[-1], _ROWS))):
        solved[:, rows] -= upper[:, rows, rows.stop :] @ solved[:, rows.stop :]
        # With the stack last, each step is one pass over adjacent numbers.
        block = np.ascontiguousarray((upper[:, rows, rows] / pivots[:, rows]).transpose(2, 1, 0))
        own = np.ascontiguousarray((solved[:, rows] / pivots[:, rows]).transpose(1, 2, 0))
        for row in range(len(own) - 1, 0, -1):
            own[:row] -= block[row, :row, None] * own[row]
        solved[:, rows] = own.transpose(2, 0, 1)
    return solved
