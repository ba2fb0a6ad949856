"""Replicate weights, as the ACS and the CPS ship them, turned into random weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, get_args

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.errors import BayesTransportError, listing, require_choice
from bayestransport.tables.columns import describe_cell, find_column, numbers

type Method = Literal["jk1", "jkn", "brr", "fay", "sdr", "bootstrap"]

MOST_REPLICATES = 2000


@dataclass(frozen=True, eq=False)
class ReplicateScales:
    """The multiplier of each replicate's squared deviation in the variance of an estimate.

    The units are each replicate's deviation from the full sample, and then what makes them add up
    to the full sample. Normal multipliers give any mean exactly its method's variance.
    """

    scales: Floats

    @property
    def units(self) -> int:
        return len(self.scales) + 1

    def multipliers(self, rng: np.random.Generator, size: int) -> Floats:
        return 1 + rng.standard_normal((size, self.units)) * np.sqrt(np.append(self.scales, 0))


@dataclass(frozen=True, eq=False)
class ReplicateDesign:
    """`columns` are the weights, then the replicates. `rescaling` gives all the same total."""

    columns: tuple[str, ...]
    rescaling: Floats
    replication: ReplicateScales
    description: str

    def start(self) -> Integers:
        return np.zeros(0, dtype=np.int64)

    def units(self, own: pd.DataFrame, weight: Floats, *_: object) -> object:
        """Weights by row and unit. `own` holds the rows' `columns`."""
        from scipy import sparse

        deviations = (_factors(own, self.columns) * self.rescaling - 1) * weight[:, None]
        return sparse.csr_array(np.column_stack([deviations, weight - deviations.sum(axis=1)]))


def _factors(frame: pd.DataFrame, columns: Sequence[str]) -> Floats:
    """Each replicate weight over the full weight. The ACS has negative ones."""
    values = np.column_stack([numbers(frame[name], argument="replicates") for name in columns])
    if len(blank := np.argwhere(np.isnan(values))):
        row, column = blank[0]
        raise BayesTransportError(
            f"replicates: {describe_cell(frame[columns[column]], row)}. Fill it in: a row that a "
            "replicate leaves out has a weight of 0."
        )
    return np.asarray(values[:, 1:] / values[:, :1])


class ReplicateTally:
    """What one pass over the replicate weights finds."""

    def __init__(
        self,
        columns: Sequence[str],
        weights: str | None,
        replicates: str | Sequence[str],
        method: Method | None,
    ) -> None:
        if weights is None or method is None:
            raise BayesTransportError(
                "replicates= needs weights=, the full sample's, and replicate_method=, one of "
                f"{listing(get_args(Method.__value__))}. The survey's documentation names it."
            )
        require_choice("replicate_method", method, get_args(Method.__value__))
        self.method = method
        self.columns = (weights, *_replicate_columns(columns, replicates, weights))
        count = len(self.columns) - 1
        self.full = self.sampled = 0.0
        self.totals, self.squares, self.rises, self.rise_squares = np.zeros((4, count))
        self.highest = np.ones(count)

    def add(self, frame: pd.DataFrame, weight: Floats) -> None:
        """`weight` is 0 outside the target. The method shows in all the rows that were sampled."""
        full = numbers(frame[self.columns[0]], argument="weights")
        held = full > 0
        factors = _factors(frame[held], self.columns)
        self.full += weight.sum()
        self.totals += weight[held] @ factors
        self.sampled += full[held].sum()
        self.squares += full[held] @ (factors - 1) ** 2
        rises = np.where(factors > 0, np.abs(factors - 1), 0)
        self.rises += full[held] @ rises
        self.rise_squares += full[held] @ rises**2
        self.highest = np.maximum(self.highest, factors.max(axis=0, initial=0))

    def design(self, scale: float | Sequence[float] | None) -> tuple[ReplicateDesign, list[str]]:
        """The design, and a warning if the weights do not vary as the method's should."""
        weights, *names = self.columns
        ratios = self.totals / self.full
        if not 0.5 < ratios.mean() < 2:
            raise BayesTransportError(
                f"The replicates' totals are {ratios.mean():.3g} times that of {weights!r}. Each "
                f"must be a whole weight: if they are factors, multiply them by {weights!r}."
            )
        if ratios.min() <= 0:
            raise BayesTransportError(
                f"Replicate {names[ratios.argmin()]!r} holds nobody in the target, which is too "
                "small a part of the survey to have a standard error. Widen subset=."
            )
        scales = self._scales() if scale is None else _stated(scale, len(names))
        shown = " to ".join(dict.fromkeys(f"{s:.4g}" for s in (scales.min(), scales.max())))
        description = (
            f"Shares vary as {len(names):,} replicate weights do ({self.method}; squared "
            f"deviations from the full sample times {shown})."
        )
        design = ReplicateDesign(self.columns, 1 / ratios, ReplicateScales(scales), description)
        # Under every method, one row's weight has a variance of about its square.
        variance = float(scales @ self.squares) / self.sampled
        doubt = (
            f"The replicate weights vary {variance:.2g} times as much as those of "
            f"replicate_method={self.method!r} should, and the target's variance follows. Check "
            "the method against the survey's documentation, and that every replicate is listed."
        )
        return design, [] if scale is not None or 0.6 < variance < 1.8 else [doubt]

    def _scales(self) -> Floats:
        count = len(self.totals)
        if not self.squares.any():
            raise BayesTransportError("The replicates all equal the weights. Name other columns.")
        if self.method == "fay":  # Fay's factors lie 1 - rho either side of 1.
            return np.full(count, self.sampled / self.squares.sum())
        if self.method == "jkn":  # The rest of a stratum of m clusters rises by m / (m - 1).
            rise = self.rise_squares / np.maximum(self.rises, 1e-300)
            if not np.allclose(rise, self.highest - 1, rtol=0.05):
                raise BayesTransportError(
                    "These jkn weights were adjusted or rounded, so they do not show how many "
                    "clusters each stratum has. Give replicate_scale=, with (m - 1) / m for each "
                    "replicate, from the survey's documentation."
                )
            return np.asarray(1 / (1 + rise))
        numerator = {"jk1": count - 1, "brr": 1, "sdr": 4, "bootstrap": 1}[self.method]
        return np.full(count, numerator / count)


def _replicate_columns(
    columns: Sequence[str], replicates: str | Sequence[str], weights: str
) -> list[str]:
    if isinstance(replicates, str):
        pattern = replicates.casefold()
        names = [c for c in columns if c != weights and fnmatchcase(c.casefold(), pattern)]
    else:
        names = [find_column(columns, name, argument="replicates") for name in replicates]
    if len({*names, weights}) <= len(names) or not 2 <= len(names) <= MOST_REPLICATES:
        raise BayesTransportError(
            f"replicates= names {listing(names, 5)}. Give 2 to {MOST_REPLICATES:,} different "
            f"columns other than {weights!r}, as a list or as a pattern such as 'PWGTP*'."
        )
    return names


def _stated(scale: float | Sequence[float], count: int) -> Floats:
    scales = pd.to_numeric(pd.Series(np.ravel(scale)), errors="coerce").to_numpy(dtype=float)
    if len(scales) not in (1, count) or not (np.isfinite(scales) & (scales >= 0)).all():
        raise BayesTransportError(
            f"replicate_scale= must be a number, 0 or more, or one for each of the {count} "
            "replicates."
        )
    return np.resize(scales, count)
