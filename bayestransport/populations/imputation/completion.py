"""Completes a target's patterns: blanks from its own rows, absent columns from the trial's."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers
from bayestransport.evidence.reference import Reference
from bayestransport.populations.imputation.filler import Filler
from bayestransport.populations.inputs.reading import TargetReader
from bayestransport.populations.patterns import Patterns, priority_sample
from bayestransport.populations.population import Shares
from bayestransport.populations.shares import FilledShares

DONORS = 20_000
PART_ROWS = 2**17
FEWEST_COMPLETIONS = 4096
MOST_COMPLETIONS = 2**16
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
        if reader.absent:
            people = reference.counts.sum(axis=1)
            rows, inclusion = _donors(people, seed)
            self.absent = Filler(
                reference.patterns.iloc[rows],
                people[rows] / inclusion,
                people[rows],
                columns=sorted(reader.absent),
                given=sorted(given),
                seed=seed + 1,
                are_absent=True,
            )

    def expand(
        self, patterns: Patterns, *, whole: bool, most: int
    ) -> tuple[pd.DataFrame, Integers, Floats]:
        """Complete points, the pattern that each comes from, and its fraction of that pattern."""
        frame, parent, fraction = patterns.frame, np.arange(len(patterns)), np.ones(len(patterns))
        self._prepare(patterns, whole)
        for filler in self._fillers():
            weights = patterns.weight[parent] * fraction
            frame, rows, part = filler.expand(frame, weights, most)
            parent, fraction = parent[rows], fraction[rows] * part
        return frame, parent, fraction

    def complete(self, patterns: Patterns, *, whole: bool, most: int) -> Patterns:
        frame, parent, fraction = self.expand(patterns, whole=whole, most=most)
        return patterns if frame is patterns.frame else patterns.split(frame, parent, fraction)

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
            # By Rubin's rules the blanks' own scatter counts twice: within and between imputations.
            factors = self.blanks.tilt(changed, scatter=1 if as_observed else 2)
        if self.absent is not None:
            factors = factors * self.absent.tilt(changed)
        factors *= fraction[varied] / factors.mean(axis=0)
        return FilledShares(base, parent, fraction, varied, factors)

    def unmarked(self, points: pd.DataFrame) -> pd.DataFrame:
        markers = [filler.marker for filler in self._fillers()]
        return points.drop(columns=markers) if markers else points

    def _fillers(self) -> list[Filler]:
        return [filler for filler in (self.blanks, self.absent) if filler is not None]

    def _prepare(self, patterns: Patterns, whole: bool) -> None:
        """Learn to fill blanks when the first is met."""
        if self.blanks or not any(patterns.frame[name].hasnans for name in self.reader.names):
            return
        donors, inclusion = patterns, np.ones(len(patterns))
        if not whole:
            donors, inclusion = self.reader.sample(DONORS)
        elif len(patterns) > DONORS:
            rows, inclusion = _donors(patterns.weight, self.seed)
            donors = patterns.take(rows)
        self.blanks = Filler(
            donors.frame,
            donors.weight / inclusion,
            donors.people,
            columns=sorted(self.reader.findings.blanks),
            given=list(self.reader.names),
            seed=self.seed,
            selections=self.reader.selections,
        )


def _donors(weights: Floats, seed: int) -> tuple[Integers, Floats]:
    """The rows to learn from, and each one's chance of being among them."""
    uniforms = 1 - np.random.default_rng(seed).random(len(weights))
    return priority_sample(weights, weights / uniforms, DONORS)
