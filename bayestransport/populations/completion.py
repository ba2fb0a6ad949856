"""Completes a target's patterns: blanks from its own rows, absent columns from the trial's."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayestransport.data.reference import Reference
from bayestransport.populations.patterns import Floats, Integers, Patterns
from bayestransport.populations.population import Shares
from bayestransport.populations.reading import Reader
from bayestransport.populations.shares import FilledShares

if TYPE_CHECKING:
    from bayestransport.populations.filling import Filler

DONORS = 100_000
FEWEST_COMPLETIONS = 4096
MOST_COMPLETIONS = 2**17
# Several completions a row keep the error of filling far below the target's sampling error.
COMPLETIONS_PER_ROW = 8


class Completion:
    """The fill-in models that a target turns out to need."""

    def __init__(
        self, reader: Reader, reference: Reference, given: Sequence[str], seed: int
    ) -> None:
        self.reader, self.seed = reader, seed
        self.blanks: Filler | None = None
        self.absent: Filler | None = None
        if reader.absent:
            from bayestransport.populations.filling import Filler

            self.absent = Filler.learn(
                reference.patterns,
                reference.counts.sum(axis=1),
                columns=sorted(reader.absent),
                given=sorted(given),
                seed=seed + 1,
            )

    def expand(
        self, patterns: Patterns, *, whole: bool, most: int | None = None
    ) -> tuple[pd.DataFrame, Integers, Floats]:
        """Complete points, the pattern that each comes from, and its fraction of that pattern."""
        frame, parent, fraction = patterns.frame, np.arange(len(patterns)), np.ones(len(patterns))
        if self.blanks is None and frame[list(self.reader.names)].isna().any(axis=None):
            self.blanks = self._learn(patterns if whole else None)
        wanted = COMPLETIONS_PER_ROW * len(patterns)
        most = most or int(np.clip(wanted, FEWEST_COMPLETIONS, MOST_COMPLETIONS))
        for filler in self._fillers():
            weights = patterns.weight[parent] * fraction
            frame, rows, part = filler.expand(frame, weights=weights, most=most)
            parent, fraction = parent[rows], fraction[rows] * part
        return frame, parent, fraction

    def complete(self, patterns: Patterns, *, whole: bool, most: int | None = None) -> Patterns:
        frame, parent, fraction = self.expand(patterns, whole=whole, most=most)
        return patterns if frame is patterns.frame else patterns.split(frame, parent, fraction)

    def shares(
        self, base: Shares, points: pd.DataFrame, parent: Integers, fraction: Floats
    ) -> Shares:
        """The points' shares, given their parents', with the fill-in's own uncertainty."""
        fillers = self._fillers()
        if not fillers:
            return base
        # Blocks that came before the first blank have no marker.
        marks = points[[filler.marker for filler in fillers]].fillna(0)
        varied = np.flatnonzero(marks.any(axis=1))
        changed = points.assign(**marks).iloc[varied]
        factors = np.prod([filler.tilt(changed) for filler in fillers], axis=0)
        return FilledShares(
            base, parent, fraction, varied, factors * (fraction[varied] / factors.mean(axis=0))
        )

    def unmarked(self, points: pd.DataFrame) -> pd.DataFrame:
        return points.drop(columns=[filler.marker for filler in self._fillers()])

    def _fillers(self) -> "list[Filler]":
        return [filler for filler in (self.blanks, self.absent) if filler is not None]

    def _learn(self, donors: Patterns | None) -> "Filler":
        from bayestransport.populations.filling import Filler

        chance: Floats | float = 1.0
        if donors is None:
            donors, chance = self.reader.sample(DONORS)
        return Filler.learn(
            donors.frame,
            donors.weight / chance,
            donor_counts=donors.people,
            columns=sorted(self.reader.findings.blanks),
            given=list(self.reader.names),
            seed=self.seed,
        )
