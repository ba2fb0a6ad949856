"""Fill blanks and absent columns from donors, and carry the uncertainty of doing so.

For each pattern of blanks, the blank columns are filled one after another, each given the row's
known columns and those filled before it. Every step is learned from the donors that have all the
columns it involves.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.core.numerics.grouping import members
from bayestransport.core.numerics.quasi_random import kronecker, lattice, tent
from bayestransport.populations.imputation.donors import WELL_FILLED, Donors
from bayestransport.populations.imputation.levels import LevelConditional
from bayestransport.populations.imputation.numbers import NumberConditional

type _Conditional = LevelConditional | NumberConditional
type _Step = tuple[int, list[int], _Conditional]

_MOST_COLUMNS = 52  # a pattern of blanks is a bit mask that must survive a cast to float64
_MOST_LEVELS = 300
_FEW_VALUES = 12
_MOST_DONORS = 20_000
_DONORS_FOR_RARE_PATTERN = 1_500
_COMMON_PATTERNS = 16
_SWEEPS = 5


@dataclass(frozen=True, eq=False)
class Filler:
    """The distribution of `columns` given `given` and each other. Make one with `learn`.

    Frames are conformed: float64 or Categorical, with NaN for a blank. A column of `columns` that
    a frame lacks is blank throughout. Other columns pass through untouched.
    """

    columns: tuple[str, ...]
    given: tuple[str, ...]
    _categories: dict[str, pd.Index]
    _donors: Donors
    _few: tuple[bool, ...]
    _rare: frozenset[int]
    _learned: dict[tuple[int, ...], _Step] = field(default_factory=dict)

    @classmethod
    def learn(
        cls,
        donors: pd.DataFrame,
        donor_weights: ArrayLike | None = None,
        *,
        columns: Sequence[str],
        given: Sequence[str],
        seed: int | None = None,
        donor_counts: ArrayLike | None = None,
        replicates: int = 256,
    ) -> Self:
        """Learn from donor rows, which may have blanks of their own.

        Parameters
        ----------
        donor_weights
            How much of the population each row stands for. Equal by default.
        donor_counts
            The real people behind each row, which sets the uncertainty. By default the weights,
            read as frequencies; pass ones with survey weights.
        replicates
            The number of rows that `tilt` returns.
        """
        columns = tuple(dict.fromkeys(columns))
        given = tuple(name for name in dict.fromkeys(given) if name not in columns)
        weights = _amounts("donor_weights", donor_weights, np.ones(len(donors)))
        counts = _amounts("donor_counts", donor_counts, weights)
        categories = {
            name: donors[name].cat.categories
            for name in (*columns, *given)
            if name in donors and isinstance(donors[name].dtype, pd.CategoricalDtype)
        }
        kept = (weights > 0) & (counts > 0)
        values = _encode(donors, (*columns, *given), categories)[kept]
        variety = [len(pd.unique(column[~np.isnan(column)])) for column in values.T]
        _check_columns(columns, variety, categories)
        seed = int(np.random.default_rng(seed).integers(2**62))
        pool = Donors.collapse(values, weights[kept], counts[kept], replicates, seed)
        few = tuple(
            name in categories or _few_values(count, counts[kept] @ ~np.isnan(column))
            for name, count, column in zip((*columns, *given), variety, values.T, strict=True)
        )
        patterns = pd.Series(pool.weights).groupby(_patterns(pool.values, len(columns))).sum()
        rare = patterns.sort_values(ascending=False, kind="stable").index[_COMMON_PATTERNS:]
        return cls(columns, given, categories, pool, few, frozenset(rare))

    @property
    def marker(self) -> str:
        """The private column that records which of a row's values were filled; 0 for none."""
        return f"_filled({', '.join(self.columns)})"

    def complete(self, frame: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """One random completion of `frame`, with the `marker` column added."""
        values, patterns = self._read(frame)
        for pattern, rows in members(patterns):
            for column, predictors, conditional in self._steps(pattern):
                uniforms = rng.random((len(rows), 2))
                values[rows, column] = conditional.quantile(
                    values[np.ix_(rows, predictors)], uniforms
                )
        return self._write(frame, values, patterns)

    def sketch(self, frame: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """`frame` with its rare patterns of blanks filled by chained equations.

        That needs a regression per column and not one per pattern, but has no `tilt`.
        """
        values, patterns = self._read(frame)
        blank = np.isnan(values) & np.isin(patterns, list(self._rare))[:, None]
        columns = np.flatnonzero(blank.any(axis=0)).tolist()
        given = list(range(len(self.columns), values.shape[1]))
        start = [self._learn_step(column, given, _DONORS_FOR_RARE_PATTERN) for column in columns]
        sweep = [step for column in columns for step in self._steps(1 << column)]
        for column, predictors, conditional in start + sweep * _SWEEPS:
            rows = np.flatnonzero(blank[:, column])
            uniforms = rng.random((len(rows), 2))
            values[rows, column] = conditional.quantile(values[np.ix_(rows, predictors)], uniforms)
        return self._write(frame, values, patterns).drop(columns=self.marker)

    def expand(
        self, frame: pd.DataFrame, *, weights: ArrayLike | None = None, most: int = 4096
    ) -> tuple[pd.DataFrame, Integers, Floats]:
        """Split each incomplete row into weighted completions.

        Levels are enumerated exactly where they fit, and the rest is integrated on a lattice.

        Parameters
        ----------
        weights
            The rows' shares of the population. Heavier rows get more points.
        most
            Roughly how many points the incomplete rows may have between them.

        Returns
        -------
        points, parent, fraction
            The completed rows, the position in `frame` of each, and its part of that row.
        """
        values, patterns = self._read(frame)
        shares = _amounts("weights", weights, np.ones(len(frame))) * (patterns > 0)
        budgets = np.clip(most * shares / max(shares.sum(), 1e-300), 1, 2048)
        doublings = np.round(np.log2(budgets)).astype(np.int64)
        parts = [(values[:0], np.zeros(0, dtype=np.int64), np.zeros(0))]
        for pattern, rows in members(patterns):
            for doubling, inside in members(doublings[rows]):
                points, parent, fraction = self._split(values[rows[inside]], pattern, 2**doubling)
                parts.append((points, rows[inside][parent], fraction))
        points, parent, fraction = (np.concatenate(part) for part in zip(*parts, strict=True))
        order = np.argsort(parent, kind="stable")
        parent = parent[order]
        repeated = frame.iloc[parent].reset_index(drop=True)
        return self._write(repeated, points[order], patterns[parent]), parent, fraction[order]

    def tilt(self, points: pd.DataFrame) -> Floats:
        """Replicates by points: factors for the points' shares, under the fill-in's posterior.

        `points` is any subset of what `complete` or `expand` returned. The factors average about
        1, and are exactly 1 for a row that had no blank.
        """
        if self.marker not in points:
            raise BayesTransportError(
                f"points lacks the column {self.marker!r}. Pass rows from complete() or expand()."
            )
        values, _ = self._read(points)
        factors = np.ones((len(points), self._donors.bootstrap.replicates))
        for pattern, rows in members(points[self.marker].to_numpy(dtype=np.int64)):
            for column, predictors, conditional in self._steps(pattern):
                known = values[np.ix_(rows, predictors)]
                factors[rows] *= conditional.factors(known, values[rows, column])
        return np.ascontiguousarray(factors.T)

    def _split(self, values: Floats, pattern: int, budget: int) -> tuple[Floats, Integers, Floats]:
        steps = list(self._steps(pattern))
        parent, fraction = np.arange(len(values)), np.ones(len(values))
        sizes = [len(s.levels) if isinstance(s, LevelConditional) else np.inf for *_, s in steps]
        exact = np.prod(sizes, dtype=float) <= 2 * budget
        while steps and isinstance(conditional := steps[0][2], LevelConditional):
            count = len(conditional.levels)
            if not exact and count * 64 > budget:
                break
            column, predictors, _ = steps.pop(0)
            shares = conditional.probabilities(values[:, predictors])
            row, level = np.nonzero(shares)
            values, parent, fraction = values[row], parent[row], fraction[row] * shares[row, level]
            values[:, column] = conditional.levels[level]
            budget = budget // count
        if not steps:
            return values, parent, fraction

        rng = np.random.default_rng([self._donors.bootstrap.seed, pattern, budget])
        shifts = kronecker(len(values), 2 * len(steps)) + rng.random(2 * len(steps))
        grid = tent(lattice(budget, 2 * len(steps)) / budget + shifts[:, None, :])
        # The lattice's first dimensions are its best, so they pick values and the others round.
        uniforms = grid.reshape(-1, 2, len(steps))
        values = np.repeat(values, budget, axis=0)
        width = 1 / budget if budget >= 256 else 0.0
        for index, (column, predictors, step) in enumerate(steps):
            values[:, column] = step.quantile(values[:, predictors], uniforms[:, :, index], width)
        return values, np.repeat(parent, budget), np.repeat(fraction / budget, budget)

    def _steps(self, pattern: int) -> Iterator[_Step]:
        """The conditionals that fill one pattern of blanks: levels first, so they can be listed."""
        blank = [index for index in range(len(self.columns)) if pattern >> index & 1]
        known = [index for index in range(len(self._few)) if index not in blank]
        most = _DONORS_FOR_RARE_PATTERN if pattern in self._rare else _MOST_DONORS
        for column in sorted(blank, key=lambda index: (not self._few[index], self.columns[index])):
            key = (column, most, *known)
            if key not in self._learned:
                self._learned[key] = self._learn_step(column, known, most)
            yield self._learned[key]
            known = sorted([*known, column])

    def _learn_step(self, column: int, known: list[int], most: int) -> _Step:
        donors, names = self._donors, (*self.columns, *self.given)
        present = donors.present
        enough = min(WELL_FILLED, float(donors.counts @ present[:, column]) / 2)
        predictors = list(known)
        while True:
            eligible = present[:, [column, *predictors]].all(axis=1)
            if donors.counts @ eligible >= enough:
                break
            # Too few donors have all of these together: give up the least often recorded.
            recorded = (donors.counts * present[:, column]) @ present[:, predictors]
            predictors.pop(int(np.argmin(recorded)))
        taken = donors.take(eligible, [*predictors, column], most)
        few = self._few[column] or np.ptp(taken.values[:, -1]) == 0
        conditional = (LevelConditional if few else NumberConditional)(
            taken,
            [names[index] in self._categories for index in predictors],
            all(self._few[index] for index in predictors),
            most < _MOST_DONORS,
            donors.bootstrap.seed + column,
        )
        return column, predictors, conditional

    def _read(self, frame: pd.DataFrame) -> tuple[Floats, Integers]:
        absent = [name for name in self.columns if name not in frame]
        names = (*self.columns, *self.given)
        values = _encode(frame.assign(**dict.fromkeys(absent, np.nan)), names, self._categories)
        blank = np.isnan(values[:, len(self.columns) :]).any(axis=0)
        if blank.any():
            raise BayesTransportError(
                f"given columns {listing(np.array(self.given)[blank].tolist())} have blanks. "
                "Fill them first, or name them in columns."
            )
        return values, _patterns(values, len(self.columns))

    def _write(self, frame: pd.DataFrame, values: Floats, patterns: Integers) -> pd.DataFrame:
        filled: dict[str, object] = {self.marker: patterns}
        for name, column in zip(self.columns, values.T, strict=False):
            filled[name] = column
            if name in self._categories:
                codes = np.nan_to_num(column, nan=-1).astype(np.int64)
                levels = _all_levels(frame.get(name), self._categories[name])
                filled[name] = pd.Categorical.from_codes(codes, levels)
        return frame.assign(**filled)


def _all_levels(column: pd.Series | None, known: pd.Index) -> pd.Index:
    """The donors' levels, then any others that the column has."""
    if column is None or not isinstance(column.dtype, pd.CategoricalDtype):
        return known
    others = column.cat.categories.difference(known, sort=False)
    return known.append(others) if len(others) else known


def _encode(frame: pd.DataFrame, names: Sequence[str], categories: dict[str, pd.Index]) -> Floats:
    """Numbers as they are, levels as codes, and blanks as NaN."""
    absent = [name for name in names if name not in frame]
    if absent:
        raise BayesTransportError(f"Fill-in needs the columns {listing(absent)}. Add them.")
    values = np.empty((len(frame), len(names)), order="F")
    for index, name in enumerate(names):
        if name in categories:
            column = frame[name].astype("category")
            codes = _all_levels(column, categories[name]).get_indexer(column.cat.categories)
            values[:, index] = np.append(codes, np.nan)[column.cat.codes]
        else:
            values[:, index] = frame[name].to_numpy(dtype=float, na_value=np.nan)
    return values


def _patterns(values: Floats, columns: int) -> Integers:
    return np.asarray(np.isnan(values[:, :columns]) @ (1 << np.arange(columns)))


def _few_values(variety: int, people: float) -> bool:
    """Whether a number repeats enough to be treated as a set of levels."""
    return variety <= 2 or variety <= min(_FEW_VALUES, people / 5)


def _amounts(argument: str, amounts: ArrayLike | None, default: Floats) -> Floats:
    values = default if amounts is None else np.asarray(amounts, dtype=float)
    if values.shape != default.shape or not np.all(np.isfinite(values) & (values >= 0)):
        raise BayesTransportError(
            f"{argument} must hold a finite, non-negative number per row ({len(default):,})."
        )
    return values


def _check_columns(
    columns: tuple[str, ...], variety: list[int], categories: dict[str, pd.Index]
) -> None:
    if not 0 < len(columns) <= _MOST_COLUMNS:
        raise BayesTransportError(
            f"{len(columns)} columns need filling; between 1 and {_MOST_COLUMNS} can be filled. "
            "Complete some of them first."
        )
    for name, count in zip(columns, variety, strict=False):
        if count == 0:
            raise BayesTransportError(
                f"Column {name!r} is blank in every row, so there is nothing to fill it from. "
                "Supply its values, or remove the column."
            )
        if name in categories and count > _MOST_LEVELS:
            raise BayesTransportError(
                f"Column {name!r} has {count:,} levels, and at most {_MOST_LEVELS} can be filled "
                "in. Merge levels, or supply its values."
            )
