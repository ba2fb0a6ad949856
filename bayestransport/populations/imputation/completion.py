"""Completes a target's patterns: blanks from its own rows, absent columns from the trial's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers
from bayestransport.evidence.reference import Reference
from bayestransport.populations.imputation.filler import Filler
from bayestransport.populations.inputs.reading import TargetReader
from bayestransport.populations.patterns import Patterns, Reservoir
from bayestransport.populations.population import Shares
from bayestransport.populations.shares import FilledShares

DONORS = 100_000
RESIDUALS, FEWEST_RESIDUALS = 4096, 1024
PART_ROWS = 2**17
FEWEST_COMPLETIONS = 4096
MOST_COMPLETIONS = 2**17
# Several completions a row keep the error of filling far below the target's sampling error.
COMPLETIONS_PER_ROW = 8


class Completion:
    """The fill-in models that a target turns out to need."""

    def __init__(
        self, reader: TargetReader, reference: Reference, given: Sequence[str], seed: int
    ) -> None:
        self.reader, self.seed = reader, seed
        self.blanks: Filler | None = None
        self.absent: Filler | None = None
        self.donors: tuple[Patterns, Floats]
        if reader.absent:
            self.absent = Filler.learn(
                reference.patterns,
                reference.counts.sum(axis=1),
                columns=sorted(reader.absent),
                given=sorted(given),
                seed=seed + 1,
            )

    def expand(
        self, patterns: Patterns, *, whole: bool, most: int
    ) -> tuple[pd.DataFrame, Integers, Floats]:
        """Complete points, the pattern that each comes from, and its fraction of that pattern."""
        frame, parent, fraction = patterns.frame, np.arange(len(patterns)), np.ones(len(patterns))
        self._prepare(patterns, whole)
        for filler in self._fillers():
            weights = patterns.weight[parent] * fraction
            frame, rows, part = filler.expand(frame, weights=weights, most=most)
            parent, fraction = parent[rows], fraction[rows] * part
        return frame, parent, fraction

    def complete(self, patterns: Patterns, *, whole: bool, most: int) -> Patterns:
        frame, parent, fraction = self.expand(patterns, whole=whole, most=most)
        return patterns if frame is patterns.frame else patterns.split(frame, parent, fraction)

    def sketch(self, patterns: Patterns, *, whole: bool, most: int) -> Patterns:
        """As `complete`, but quicker where only a likeness of the target is wanted."""
        self._prepare(patterns, whole)
        if self.blanks is not None:
            frame = self.blanks.sketch(patterns.frame, np.random.default_rng(self.seed))
            patterns = replace(patterns, frame=frame)
        return self.complete(patterns, whole=whole, most=most)

    def in_parts(self, patterns: Patterns, *, whole: bool) -> Iterator[Patterns]:
        """The completed patterns, a bounded number at a time."""
        self._prepare(patterns, whole)
        if not self._fillers():
            yield patterns
            return
        for rows in np.array_split(np.arange(len(patterns)), len(patterns) // PART_ROWS + 1):
            most = max(MOST_COMPLETIONS * len(rows) // len(patterns), 1)
            most = min(most, max(COMPLETIONS_PER_ROW * len(rows), FEWEST_COMPLETIONS))
            yield self.complete(patterns.take(rows), whole=False, most=most)

    def shares(
        self,
        base: Shares,
        points: pd.DataFrame,
        parent: Integers,
        fraction: Floats,
        *,
        as_observed: bool = False,
    ) -> Shares:
        """The points' shares, given their parents', with the fill-in's own uncertainty.

        `as_observed` says that `base` already varies as if the filled values had been recorded.
        """
        fillers = self._fillers()
        if not fillers:
            return base
        varied = np.flatnonzero(points[[filler.marker for filler in fillers]].any(axis=1))
        if not len(varied):
            return base
        changed = points.iloc[varied]
        factors = np.ones(len(varied))
        if self.blanks is not None:
            mean = (base.mean[parent] * fraction)[varied]
            factors = self._widened(self.blanks, changed, mean, 1 if as_observed else 2)
        if self.absent is not None:
            factors = factors * self.absent.tilt(changed)
        factors *= fraction[varied] / factors.mean(axis=0)
        return FilledShares(base, parent, fraction, varied, factors)

    def _widened(self, filler: Filler, points: pd.DataFrame, mean: Floats, times: int) -> Floats:
        """The tilts for blanks, stretched to make up for being drawn apart from the shares.

        The donors are the target's own rows, so chance moves their shares and the fill-in the same
        way. Drawing the two independently loses that covariance, and up to 29% of the SD. For a
        column's mean the loss is twice the variance that the blank rows' own residuals would add.
        """
        moves = filler.tilt(points)
        moves /= moves.mean(axis=0)
        moves -= 1
        marks = points[filler.marker].to_numpy(dtype=np.int64)
        residual_variances = self._residual_variances(filler)
        stretch = np.full(len(points), np.inf)
        for bit, name in enumerate(filler.columns):
            rows = np.flatnonzero(marks >> bit & 1)
            if not len(rows):
                continue
            values = pd.get_dummies(points[[name]].iloc[rows]).to_numpy(dtype=np.float64)
            values = values - np.average(values, axis=0, weights=mean[rows])
            carried = ((moves[:, rows] * mean[rows]) @ values).var(axis=0).sum()
            lost = times * residual_variances[name]
            wanted = np.sqrt(1 + lost / carried) if carried > 1e-6 * lost else 1.0
            stretch[rows] = np.minimum(stretch[rows], wanted)
        return np.maximum(1 + moves * np.where(np.isinf(stretch), 1.0, stretch), 0.0)

    def _residual_variances(self, filler: Filler) -> dict[str, float]:
        """What recording each column's blanks would add to the variance of its mean."""
        (donors, chance), rng = self.donors, np.random.default_rng(self.seed)
        size = max(RESIDUALS // len(filler.columns), FEWEST_RESIDUALS)
        totals, chosen = {}, [np.empty(0, dtype=np.int64)]
        for name in filler.columns:
            variance = donors.variance / chance * donors.frame[name].isna().to_numpy()
            if variance.any():
                totals[name] = float(variance.sum() / self.reader.findings.weight**2)
                chosen += [rng.choice(len(donors), size, p=variance / variance.sum())] * 2
        # Each pattern of blanks has a fixed cost, so every column's rows are completed together.
        completed = filler.complete(donors.frame.iloc[np.concatenate(chosen)], rng)
        variances = dict.fromkeys(filler.columns, 0.0)
        for index, (name, total) in enumerate(totals.items()):
            first, second = completed[name].to_numpy().reshape(-1, 2, size)[index]
            is_factor = isinstance(completed[name].dtype, pd.CategoricalDtype)
            residuals = first != second if is_factor else np.square(first - second) / 2
            variances[name] = total * float(residuals.mean())
        return variances

    def unmarked(self, points: pd.DataFrame) -> pd.DataFrame:
        return points.drop(columns=[filler.marker for filler in self._fillers()])

    def _fillers(self) -> list[Filler]:
        return [filler for filler in (self.blanks, self.absent) if filler is not None]

    def _prepare(self, patterns: Patterns, whole: bool) -> None:
        """Learn to fill blanks when the first is met."""
        if self.blanks or not patterns.frame[list(self.reader.names)].isna().any(axis=None):
            return
        if whole:
            reservoir = Reservoir(DONORS, np.random.default_rng(self.seed))
            reservoir.add(patterns, patterns.weight)
            donors, chance = reservoir.sample(DONORS)
        else:
            donors, chance = self.reader.sample(DONORS)
        self.donors = donors, chance
        self.blanks = Filler.learn(
            donors.frame,
            donors.weight / chance,
            donor_counts=donors.people,
            columns=sorted(self.reader.findings.blanks),
            given=list(self.reader.names),
            seed=self.seed,
        )
