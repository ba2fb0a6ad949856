"""A design matrix that is mostly dense, with a few look-ups for groups."""

from typing import Any, NamedTuple

import numpy as np

from bayestransport.core.arrays import Floats, Integers, Tensor
from bayestransport.core.numerics.weighted import gram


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
        return self.added_to(coefficients[..., : self.width] @ self.dense.T, coefficients)

    def added_to(self, eta: Tensor, coefficients: Tensor) -> Tensor:
        """`eta` with what the look-ups add."""
        if self.lookups > 2 and isinstance(eta, np.ndarray) and eta.ndim == 2 and len(eta) > 4:
            from scipy import sparse

            starts = np.arange(0, self.index.size + 1, self.lookups)
            entries = self.value.T.ravel(), self.index.T.ravel(), starts
            lookups = sparse.csr_array(entries, shape=(eta.shape[1], coefficients.shape[1]))
            return eta + (lookups @ coefficients.T).T
        if self.lookups > 4:
            return eta + (coefficients[..., self.index] * self.value).sum(axis=-2)
        for k in range(self.lookups):
            index = self.index[k]
            # NumPy's `take` is over twice as fast as indexing.
            own = (
                coefficients.take(index, -1)
                if isinstance(eta, np.ndarray)
                else coefficients[..., index]
            )
            eta = eta + own * self.value[k]
        return eta

    def take(self, rows: Any) -> "Design":
        return self._replace(
            dense=self.dense[rows], index=self.index[:, rows], value=self.value[:, rows]
        )

    def used(self) -> Integers:
        """The coefficients that some row depends on."""
        return np.union1d(np.flatnonzero(self.dense.any(axis=0)), self.index[self.value != 0])

    def within(self, columns: Integers) -> "Design":
        """The design on some coefficients alone, which are in order and include all it uses."""
        dense = self.dense.take(columns[columns < self.width], axis=1)
        index = np.searchsorted(columns, self.index).clip(max=len(columns) - 1)
        return self._replace(dense=dense, index=index, width=dense.shape[1])

    def plus(self, other: "Design", times: Floats | float = 1.0) -> "Design":
        """The design of this predictor plus `times` another, which may lack the dense columns."""
        added = other.dense * np.reshape(times, (-1, 1)) if other.width else 0.0
        return self._replace(
            dense=self.dense + added,
            index=np.vstack([self.index, other.index]),
            value=np.vstack([self.value, other.value * times]),
            lookups=self.lookups + other.lookups,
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
        # One part of an outcome has zeros in every other part's columns.
        used = np.flatnonzero(self.dense.any(axis=0))
        span = slice(used[0], used[-1] + 1) if len(used) else slice(0)
        corner = np.zeros((self.width, self.width))
        corner[span, span] = gram(self.dense[:, span], weights)
        if size == self.width:
            return corner
        from scipy import sparse

        lookups = self.sparse(size)
        weighted = lookups.multiply(weights[:, None])
        edge, inner = sparse.csr_array(weighted.T @ self.dense), lookups.T @ weighted
        return sparse.block_array([[sparse.csr_array(corner), edge.T], [edge, inner]], format="csr")
