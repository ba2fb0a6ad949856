"""Who in the evidence informs each contrast. In a network that is seldom everyone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import listing
from bayestransport.evidence.reference import Reference
from bayestransport.populations.support.regions import Mask
from bayestransport.tables.labels import Label

# How far past the last study a column is supported, as a share of the studies' range.
STUDY_ROOM = 0.1


@dataclass(frozen=True, eq=False)
class Group:
    """Some of the evidence: its words in a sentence, and its people by pattern."""

    name: str
    people: Floats

    @cached_property
    def size(self) -> float:
        return float(self.people.sum())


@dataclass(frozen=True, eq=False)
class Informants:
    """The evidence's people, in the groups that must each cover the target.

    Attributes
    ----------
    study_counts
        People by study and pattern, as a sparse matrix, if there are several studies.
    study_arms, study_has_rows
        Which arms each study has, and whether it has people's own rows.
    called
        The word for the evidence in explanations.
    """

    reference: Reference
    same_modifiers: Sequence[Sequence[Label]] = ()
    study_counts: Any = None
    study_arms: Mask | None = None
    study_has_rows: Mask | None = None
    called: str = "trial"

    @cached_property
    def everyone(self) -> Group:
        return Group(f"the {self.called}", self.reference.counts.sum(axis=1))

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        """Everyone, each arm with those who lend it slopes, and the links of a network."""
        counts, arms = self.reference.counts, self.reference.arms
        groups = [
            Group(
                f"{self.called} arm '{' or '.join(str(arms[arm]) for arm in members)}'",
                counts[:, members].sum(axis=1),
            )
            for members in dict.fromkeys(self._with_lenders)
        ]
        groups += [self._in_studies(name, studies) for name, studies in self._links()]
        groups = [group for group in groups if group.size > 0]
        return (self.everyone, *groups) if len(groups) > 1 else (self.everyone,)

    @cached_property
    def comparisons(self) -> tuple[Group, ...]:
        """The distinct sets of studies on which some contrast's slopes rest."""
        present = self.study_arms
        if present is None or not self.reference.modifiers:
            return (self.everyone,)
        named = [
            (f"the evidence on {arm!r}", present[:, members].any(axis=1))
            for arm, members in zip(self.reference.arms, self._with_lenders, strict=True)
        ]
        distinct = {mask.tobytes(): (name, mask) for name, mask in [*named, *self._links()]}
        return tuple(self._in_studies(*entry) for entry in distinct.values() if entry[1].any())

    def _in_studies(self, name: str, studies: Mask) -> Group:
        return self.everyone if studies.all() else Group(name, studies @ self.study_counts)

    @cached_property
    def _classes(self) -> list[list[int]]:
        """For each arm, the arms that share its modifiers, itself among them."""
        arms = self.reference.arms
        shared = [[arms.index(arm) for arm in group] for group in self.same_modifiers]
        return [next((own for own in shared if arm in own), [arm]) for arm in range(len(arms))]

    @cached_property
    def _with_lenders(self) -> list[tuple[int, ...]]:
        return [
            tuple(other for other in members if other == arm or self._lends(other, arm))
            for arm, members in enumerate(self._classes)
        ]

    def _lends(self, lender: int, arm: int) -> bool:
        """Whether one arm's people show the slopes of another, from where that one was studied."""
        present, has_rows = self.study_arms, self.study_has_rows
        if present is None or has_rows is None:
            return self.study_counts is None
        # A single published result is spent on the arm's own effect, and shows no slope.
        if present[:, lender].sum() == 1 and not has_rows[present[:, lender]].any():
            return False
        return all(
            self._meet(column, present[:, lender], present[:, arm], has_rows)
            for column in self.reference.modifiers
        )

    def _meet(self, column: str, lending: Mask, borrowing: Mask, has_rows: Mask) -> bool:
        """Whether two sets of studies share a level, or their spans of a number touch."""
        values = self.reference.patterns[column]
        if values.dtype == "category":
            one, two = (set(values[own @ self.study_counts > 0]) for own in (lending, borrowing))
            return bool(one & two)
        numbers = values.to_numpy()
        means = self.study_counts @ numbers / self.study_counts.sum(axis=1)
        # Published results show the outcome at their studies' means, and nowhere else.
        lent, own = (
            np.append(means[studies], numbers[(studies & has_rows) @ self.study_counts > 0])
            for studies in (lending, borrowing)
        )
        room = STUDY_ROOM * np.ptp(lent) + 1e-9 * np.abs(lent).max()
        return bool(own.min() <= lent.max() + room and own.max() >= lent.min() - room)

    def _links(self) -> Iterator[tuple[str, Mask]]:
        """The studies that alone join two parts of a network, each with arms of its own."""
        present = self.study_arms
        if present is None or not self.reference.modifiers:
            return
        classes = list(dict.fromkeys(map(tuple, self._classes)))
        holds = np.column_stack([present[:, members].any(axis=1) for members in classes])
        for one, two in combinations(range(len(classes)), 2):
            direct = holds[:, one] & holds[:, two]
            rest = holds[~direct]
            if not (direct.any() and rest[:, one].any() and rest[:, two].any()):
                continue
            reached = np.arange(len(classes)) == one
            for _ in classes:
                reached |= rest[rest[:, reached].any(axis=1)].any(axis=0)
            if not reached[two]:
                first, second = (
                    listing(self.reference.arms[arm] for arm in classes[k]) for k in (one, two)
                )
                yield f"the evidence on {second} against {first}", direct
