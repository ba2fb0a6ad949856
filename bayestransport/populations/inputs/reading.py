"""A target's rows as distinct patterns of one model's columns, a block at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, listing, nearest
from bayestransport.evidence.reference import Reference
from bayestransport.populations.imputation.not_at_random import Selection
from bayestransport.populations.inputs.cells import Cells
from bayestransport.populations.inputs.rows import Design, RowBlock, Rows
from bayestransport.populations.inputs.spelling import check_levels
from bayestransport.populations.patterns import Patterns, Reservoir, join
from bayestransport.populations.target import Target
from bayestransport.tables.codes import suspected_codes
from bayestransport.tables.columns import Covariate, conform, find_column, matching_columns
from bayestransport.tables.labels import Label
from bayestransport.tables.tallies import MOST_CELLS, count_column

# Blocks are merged until they hold this many patterns, so that a few patterns are always exact.
MERGED_PATTERNS = 2**17
NEAR_MISS = 0.8


@dataclass
class TargetTally:
    """What the latest pass saw."""

    people: float = 0.0
    weight: float = 0.0
    incomplete_people: float = 0.0
    incomplete_weight: float = 0.0
    blanks: dict[str, float] = field(default_factory=dict)
    suspicions: dict[str, list[str]] = field(default_factory=dict)
    levels: dict[str, dict[Label, None]] = field(default_factory=dict)


class TargetReader:
    """Reads one target for one model.

    Attributes
    ----------
    present
        The model's columns and the `given` ones that the target supplies.
    absent
        The model's columns that it lacks.
    """

    def __init__(
        self,
        target: Target,
        reference: Reference,
        *,
        columns: Sequence[str] | None,
        extra: Sequence[str],
        given: Sequence[str],
    ) -> None:
        self.target, self.findings = target, TargetTally()
        self.argument = "target" if target.name == "target" else f"target {target.name!r}"
        self.notes: tuple[str, ...] = ()
        self._whole: Patterns | None = None
        model = reference.columns if columns is None else tuple(columns)
        self.absent = absent_columns(target, reference, model)
        self.source: Rows | Cells
        if isinstance(target.source, Rows | Cells):
            self.source = target.source
        else:
            from bayestransport.populations.summaries.points import summary_points

            asked = list(dict.fromkeys([*model, *given, *extra]))
            summary = summary_points(target.source, reference, columns=asked)
            self.source = Cells(summary.points, summary.weights, target.size)
            self.notes = tuple(summary.notes)
        wanted = {*model, *given} - {*self.absent}
        self.present = sorted(
            (covariate for covariate in reference.covariates if covariate.name in wanted),
            key=lambda covariate: covariate.name,
        )
        self.names = {
            covariate.name: find_column(self.source.columns, covariate.name, argument=self.argument)
            for covariate in self.present
        }
        self.extra = {
            name: find_column(self.source.columns, name, argument=f"{self.argument}: column")
            for name in extra
            if name not in self.names and name not in self.absent
        }

    @property
    def selections(self) -> dict[str, Selection]:
        """The target's `missing_shift` for the columns that are read, by the model's names."""
        stated = self.target.selections
        return {name: stated[own] for name, own in self.names.items() if own in stated}

    @property
    def design(self) -> Design | None:
        return self.source.design if isinstance(self.source, Rows) else None

    def blocks(self) -> Iterator[tuple[Patterns, bool]]:
        """Collapsed blocks, each with whether it is the whole target. Blanks are not yet filled."""
        if self._whole is not None:
            yield self._whole, True
            return
        findings = TargetTally()
        used = self.design.start() if self.design else np.zeros(0, dtype=np.int64)
        held, whole = None, True
        read = list(dict.fromkeys([*self.names.values(), *self.extra.values()]))
        for block in self.source.blocks(read):
            if held is not None and len(held) > MERGED_PATTERNS:
                yield held, False
                held, whole = None, False
            frame = self._conformed(block)
            self._look_for_codes(block, frame, findings)
            units = self.design and self.design.units(block.design, block.weight, frame, used)
            patterns = Patterns(frame, block.weight, block.variance, block.people, units)
            patterns = self._screened(patterns.collapse(), findings)
            if len(patterns):
                held = patterns if held is None else join([held, patterns]).collapse()
            del block, frame, patterns, units
        self._check(findings)
        self.findings = findings
        self._whole = held if whole else None
        if held is not None:
            yield held, whole

    def sample(self, size: int) -> tuple[Patterns, Floats]:
        """At most `size` patterns, likelier the heavier they are, and their chances."""
        reservoir = Reservoir(size, np.random.default_rng(0))
        for block, _ in self.blocks():
            reservoir.add(block, block.weight)
        return reservoir.sample(size)

    def _conformed(self, block: RowBlock) -> pd.DataFrame:
        frame = conform(block.frame, self.present, argument=self.argument)
        for name, column in self.extra.items():
            frame[name] = block.frame[column]
        return frame.reset_index(drop=True)

    def _look_for_codes(self, block: RowBlock, frame: pd.DataFrame, findings: TargetTally) -> None:
        for covariate in self.present if self.target.kind == "rows" else ():
            name = covariate.name
            if covariate.levels is None and not findings.suspicions.get(name):
                series, values = block.frame[self.names[name]], frame[name].to_numpy()
                findings.suspicions[name] = suspected_codes(series, values, f"the {self.argument}")

    def suspicions(self) -> list[str]:
        """Warnings of what the latest pass found suspicious."""
        found = [message for messages in self.findings.suspicions.values() for message in messages]
        rows = self.source
        if (
            not isinstance(rows, Rows)
            or rows.weights
            or rows.exposure
            or rows.table.rows > MOST_CELLS
        ):
            return found
        if count := count_column(rows.table.read(), [*self.names.values(), *self.extra.values()]):
            found.append(
                f"The {self.argument} looks like a table of cells, but each of its "
                f"{rows.table.rows:,} rows is read as one person. If {count!r} holds the cells' "
                f"sizes, use Target.from_counts(data, count={count!r}) or Target.from_shares. In "
                f"an analysis file, give count = {count!r} under [target]."
            )
        return found

    def _screened(self, patterns: Patterns, findings: TargetTally) -> Patterns:
        """Count blanks and levels, and leave out the patterns that are no part of the target."""
        nobody = patterns.people == 0
        incomplete = np.zeros(len(patterns), dtype=bool)
        foreign = np.zeros(len(patterns), dtype=bool)
        for covariate in self.present:
            column = patterns.frame[covariate.name]
            blank = column.isna().to_numpy()
            if people := float(patterns.people[blank].sum()):
                findings.blanks[covariate.name] = findings.blanks.get(covariate.name, 0) + people
            incomplete |= blank
            if covariate.levels is not None:
                codes = column.array.codes
                foreign |= codes >= len(covariate.levels)
                counts = np.bincount(codes[~blank & ~nobody])
                seen = column.cat.categories[np.flatnonzero(counts)].tolist()
                findings.levels.setdefault(covariate.name, {}).update(dict.fromkeys(seen))
        findings.people += patterns.people.sum()
        findings.weight += patterns.weight.sum()
        findings.incomplete_people += patterns.people[incomplete].sum()
        findings.incomplete_weight += patterns.weight[incomplete].sum()
        # An empty cell's pseudo-count must not bring in a level, or a blank, that nobody has.
        out = nobody & (incomplete | foreign)
        if self.target.missing != "fill":
            out |= incomplete
        if not out.any():
            return patterns
        patterns = patterns.take(np.flatnonzero(~out))
        return replace(patterns, frame=_without_unused(patterns.frame, self.present))

    def _check(self, findings: TargetTally) -> None:
        for covariate in self.present:
            if covariate.levels is not None:
                check_levels(covariate.name, findings.levels[covariate.name], covariate.levels)
        if empty := [name for name, n in findings.blanks.items() if n >= findings.people - 1e-6]:
            raise BayesTransportError(
                f"{self.argument} has nothing but blanks in {listing(empty)}. Supply the values, "
                "or remove the column."
            )
        if findings.blanks and self.target.missing == "raise":
            raise BayesTransportError(
                f"{self.describe_blanks(findings)}, and missing='raise'. Complete them, or use "
                "missing='fill' or 'drop'."
            )
        if self.target.missing == "drop" and findings.incomplete_people >= findings.people:
            raise BayesTransportError(
                f"{self.describe_blanks(findings)}, so missing='drop' leaves nobody. Use 'fill'."
            )

    def describe_blanks(self, findings: TargetTally) -> str:
        share = f"{findings.incomplete_weight / findings.weight:.1%} of the target"
        if self.target.size is None:
            return f"Cells that make up {share} have blanks in {listing(findings.blanks)}"
        counts = ", ".join(f"{name!r}: {n:,.0f}" for name, n in findings.blanks.items())
        return (
            f"{findings.incomplete_people:,.0f} of {findings.people:,.0f} people ({share}) have "
            f"blanks ({counts})"
        )


def absent_columns(target: Target, reference: Reference, columns: Sequence[str]) -> tuple[str, ...]:
    """Those of `columns` that the target lacks. One that it seems to misspell is an error."""
    described = target.describes([*reference.columns, *columns])
    absent = tuple(name for name in columns if name not in described)
    spare = [name for name in target.columns if not matching_columns(reference.columns, name)]
    for name in absent:
        if (match := nearest(name, spare, NEAR_MISS) or _reworded(name, spare)) is not None:
            raise BayesTransportError(
                f"The target has no column {name!r}, which the model uses, but has {match!r}. If "
                f"they are the same, rename it to {name!r}; if not, remove it or rename it."
            )
    return absent


def _reworded(name: str, columns: Sequence[str]) -> str | None:
    """A column such as "age_years" or "Age (y)" for "age"."""
    words = _words(name)
    return next((other for other in columns if words and words <= _words(other)), None)


def _words(name: str) -> set[str]:
    return set("".join(char if char.isalnum() else " " for char in name.casefold()).split())


def _without_unused(frame: pd.DataFrame, covariates: Sequence[Covariate]) -> pd.DataFrame:
    """Drop the categories after the trial's that no pattern has any longer."""
    for covariate in covariates:
        if covariate.levels is not None:
            column = frame[covariate.name]
            later = column.cat.categories[len(covariate.levels) :]
            unused = later.difference(column.dropna().unique(), sort=False)
            if len(unused):
                kept = column.cat.categories.drop(unused)
                frame = frame.assign(**{covariate.name: column.cat.set_categories(kept)})
    return frame
