"""The rows that fill-in learns from, their cells, and their shared bootstrap."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.numerics.grouping import CellIndex
from bayestransport.core.numerics.regression import paired_normals

WELL_FILLED = 30.0
_BORROWED = 8.0
DESIGN_ROWS = 16_384  # bounds the memory of a design matrix


def borrowed(people: Floats) -> Floats:
    """How many people's worth of the regression a cell takes. None once it is well filled."""
    return np.asarray(_BORROWED * np.maximum(1 - people / WELL_FILLED, 0))


@dataclass(frozen=True)
class DonorNoise:
    """One normal per donor and replicate, shared so that conditionals err together."""

    donors: int
    replicates: int
    seed: int

    @cached_property
    def normals(self) -> Floats:
        rng = np.random.default_rng([self.seed, 0])
        return paired_normals(rng, min(self.donors, 20_011), self.replicates)


@dataclass(frozen=True, eq=False)
class Donors:
    """Distinct rows in order of sampling priority. Levels are held as codes and blanks as NaN."""

    values: Floats
    weights: Floats
    counts: Floats
    priorities: Floats
    rows: Integers
    bootstrap: DonorNoise

    @classmethod
    def collapse(
        cls, values: Floats, weights: Floats, counts: Floats, replicates: int, seed: int
    ) -> Self:
        _, cell = CellIndex.learn(values)  # unlike `distinct`, it takes a blank as a value
        first = np.unique(cell, return_index=True)[1]
        total = np.bincount(cell, weights)
        effective = total**2 / np.bincount(cell, weights**2 / counts)
        priorities = total / (1 - np.random.default_rng([seed, 1]).random(len(total)))
        order = np.argsort(-priorities)
        return cls(
            np.asfortranarray(values[first[order]]),
            total[order],
            effective[order],
            priorities[order],
            np.arange(len(order)),
            DonorNoise(len(order), replicates, seed),
        )

    def take(self, eligible: NDArray[np.bool_], columns: list[int], most: int) -> "Donors":
        """The eligible rows or, past `most`, a priority sample (Duffield, Lund and Thorup)."""
        rows = np.flatnonzero(eligible)
        threshold = self.priorities[rows[most]] if len(rows) > most else 0.0
        rows = rows[:most]
        counts = self.counts[rows]
        return Donors(
            self.values[np.ix_(rows, columns)],
            np.maximum(self.weights[rows], threshold),
            np.where(self.weights[rows] < threshold, np.minimum(counts, 1), counts),
            self.priorities[rows],
            rows,
            self.bootstrap,
        )

    def people(self, groups: Integers, size: int) -> Floats:
        """Kish's effective number of people in each group."""
        squares = np.bincount(groups, self.weights**2 / self.counts, size)
        return np.asarray(
            np.bincount(groups, self.weights, size) ** 2 / np.maximum(squares, 1e-300)
        )

    @cached_property
    def present(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.values))

    @cached_property
    def heads(self) -> Floats:
        """The weights, scaled to sum to the effective number of people."""
        return np.asarray(self.weights * self.weights.sum() / np.sum(self.weights**2 / self.counts))

    def noise(self) -> Floats:
        """Donors by replicates: the relative change of each weight under the bootstrap."""
        normals = self.bootstrap.normals
        return np.asarray(normals[self.rows % len(normals)] / np.sqrt(self.counts)[:, None])

    def totals(self, groups: Integers, size: int, amounts: Floats) -> Floats:
        """Groups by replicates: the change in each group's total of `amounts`."""
        from scipy.sparse import csr_array

        summing = csr_array((amounts, (groups, np.arange(len(groups)))), shape=(size, len(groups)))
        return np.asarray(summing @ self.noise())

    def standard_totals(self, groups: Integers, size: int, rng: np.random.Generator) -> Floats:
        """The change in each group's weight as a standard normal. An empty group's is fresh."""
        spread = np.sqrt(np.bincount(groups, self.weights**2 / self.counts, size))
        normals = self.totals(groups, size, self.weights / spread[groups])
        normals[spread == 0] = paired_normals(rng, int(np.sum(spread == 0)), normals.shape[1])
        return normals


def dirichlet(concentrations: Floats, normals: Floats) -> Floats:
    """Turn standard normals into Dirichlet shares over the last axis but one."""
    from scipy.special import gammaincinv, ndtr

    shapes = np.maximum(concentrations, 1e-9)
    gammas = np.where(concentrations > 0, gammaincinv(shapes, ndtr(normals)) + 1e-300, 0.0)
    return np.asarray(gammas / gammas.sum(axis=-2, keepdims=True))
