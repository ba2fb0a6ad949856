"""Multiple imputation of the trials' own rows, by the mechanism that fills a target's.

The model is built on the first imputation. `posterior/imputed.py` spreads its draws over them all.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.evidence.stacked import unstacked
from bayestransport.populations.imputation.basis import MOST_LEVELS, Basis, Kind, Term
from bayestransport.populations.imputation.chain import Chain
from bayestransport.populations.imputation.coding import Coding, repeated
from bayestransport.tables.participants import Participants

IMPUTATIONS = 20
MOST_INCOMPLETE = 1_000_000
_ARM, _STUDY, _CLUSTER, _OUTCOME = "<arm>", "<study>", "<cluster>", "<outcome>"

# By column, the blank rows and their values in each imputation.
type _Drawn = dict[int, tuple[Integers, Floats]]
_LAST: list[tuple[object, _Drawn]] = []


@dataclass(frozen=True, eq=False)
class Imputations:
    """The cells that differ between imputations: their rows, and their values by imputation.

    `columns` holds those of covariates, and `amounts` those of the outcome's own columns.
    """

    count: int
    columns: dict[str, tuple[Integers, NDArray[Any]]]
    amounts: dict[str, tuple[Integers, NDArray[Any]]]
    is_stacked: bool = False

    @property
    def is_of_outcomes(self) -> bool:
        return not self.columns and list(self.amounts) == ["outcome"]

    def complete(self, people: Participants, index: int) -> Participants:
        """The people in one imputation."""
        frame = people.covariates
        if self.columns:
            arrays = {name: column.array for name, column in frame.items()}
            for name, (rows, values) in self.columns.items():
                arrays[name] = arrays[name].copy()
                arrays[name][rows] = values[index]
            frame = pd.DataFrame(arrays, frame.index)
        amounts = _amounts(people)
        for role, (rows, values) in self.amounts.items():
            amounts[role] = amounts[role].copy()
            amounts[role][rows] = values[index]
        extra = {role: amounts.pop(role) for role in people.extra}
        return replace(people, covariates=frame, extra=extra, **amounts)

    def among(self, kept: NDArray[np.bool_]) -> "Imputations | None":
        """For the rows that are `kept` alone, if any of them is imputed."""
        if not np.logical_or(*self.touched(len(kept)))[kept].any():
            return None
        position = np.cumsum(kept) - 1
        columns, amounts = (
            {n: (position[rows[kept[rows]]], v[:, kept[rows]]) for n, (rows, v) in cells.items()}
            for cells in (self.columns, self.amounts)
        )
        return replace(self, columns=columns, amounts=amounts)

    def touched(self, size: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which of `size` rows have an imputed covariate, and which an imputed outcome."""
        masks = np.zeros((2, size), dtype=bool)
        for mask, cells in zip(masks, (self.columns, self.amounts), strict=True):
            for rows, _ in cells.values():
                mask[rows] = True
        return masks[0], masks[1]

    def mixing(self, draws: int, rng: np.random.Generator) -> Floats:
        """Draws by imputations: weights whose sums have Rubin's mean and variance between them."""
        count = self.count
        noise = rng.standard_normal((draws, count))
        noise -= noise.mean(axis=0)
        noise -= noise.mean(axis=1, keepdims=True)
        return np.asarray(1 / count + noise * np.sqrt((1 + 1 / count) / (count - 1)))


def _amounts(people: Participants) -> dict[str, Any]:
    return {role: getattr(people, role) for role in ("outcome", "event", "exposure")} | people.extra


def one_by_one(rows: Participants, has_auxiliary: bool) -> Participants:
    """The rows with a row for each person whose values will be drawn."""
    is_drawn = rows.covariates.isna().any(axis=1).to_numpy()
    is_drawn = is_drawn | (np.isnan(rows.outcome) & has_auxiliary)
    if (people := rows.count[is_drawn].sum()) > MOST_INCOMPLETE:
        raise BayesTransportError(
            f"{people:,.0f} people have blanks, past the limit of {MOST_INCOMPLETE:,} that can be "
            "imputed. Give missing='drop', or fit a sample."
        )
    if (rows.count[is_drawn] == 1).all():
        return rows
    parent, _, part = repeated(np.where(is_drawn, rows.count, 1).astype(np.int64))
    return replace(rows.take(parent), count=(rows.count[parent] * part).round(9))


def differences(stacks: Sequence[Participants]) -> Imputations | None:
    """Of the trials' imputations that were made elsewhere. Their rows follow each other."""
    copies = [unstacked(rows) for rows in stacks]
    if len(counts := {len(own) for own in copies} - {1}) > 1:
        raise BayesTransportError(
            f"The trials have {listing(sorted(counts))} imputations. Give each as many."
        )
    count = max(counts, default=1)
    each = [[own[index % len(own)] for own in copies] for index in range(count)]

    def varying(cells: Iterator[tuple[str, list[list[Any]]]]) -> dict[str, Any]:
        found = {}
        for name, parts in cells:
            values = np.array([np.concatenate(own) for own in parts])
            is_blank = pd.isna(values)
            if (is_blank != is_blank[0]).any():
                raise BayesTransportError(
                    f"{name!r} has blanks in some imputations and not in others. Complete each, "
                    "and keep the people in one order."
                )
            if len(rows := np.flatnonzero((values != values[0]).any(axis=0) & ~is_blank[0])):
                found[name] = rows, values[:, rows]
        return found

    names = stacks[0].covariates.columns
    columns = varying((n, [[p.covariates[n].to_numpy() for p in e] for e in each]) for n in names)
    roles = sorted(set.intersection(*(set(_amounts(rows)) for rows in each[0])))
    amounts = varying((n, [[_amounts(p)[n] for p in e] for e in each]) for n in roles)
    return Imputations(count, columns, amounts, is_stacked=True) if columns or amounts else None


def impute(
    people: Participants,
    auxiliary: Sequence[str],
    products: Sequence[Sequence[str]],
    *,
    is_timed: bool,
) -> Imputations | None:
    """Draw the blank covariates, and the blank outcomes too if there are `auxiliary` columns.

    Without those, a drawn outcome would add only noise: the likelihood of the others is exact.
    `products` are the sets of columns that interact in the model.
    """
    frame = people.covariates
    columns = [name for name in frame if name not in auxiliary and frame[name].isna().any()]
    draws_outcomes = bool(auxiliary) and bool(np.isnan(people.outcome).any())
    if not columns and not draws_outcomes:
        return None
    if draws_outcomes and (is_timed or len(people.clusters) > MOST_LEVELS):
        raise BayesTransportError(
            "auxiliary= cannot impute blank times to an event, or outcomes in more than "
            f"{MOST_LEVELS} clusters. Leave it out, or pool your own imputations with imputation=."
        )
    outcomes = _outcome_columns(people, is_timed)
    design = {_ARM: people.arm, _STUDY: people.study, _CLUSTER: people.cluster}
    design = {name: pd.Categorical(codes) for name, codes in design.items() if np.ptp(codes)}
    table = pd.concat([pd.DataFrame(outcomes | design), frame], axis=1)
    coding = Coding.of(table, list(table))
    # In the order of their values, so that the order of the rows changes nothing.
    order = np.lexsort(coding.encode(table).T[::-1])
    values, count = coding.encode(table)[order], people.count[order]
    wanted = np.flatnonzero(np.isnan(values).any(axis=0)).tolist()
    coding.require_fillable(values, [coding.names[column] for column in wanted])
    named = _products(coding.names, list(outcomes), products)
    cells = {
        coding.names[column]: (order[blank], coding.labels(column, drawn))
        for column, (blank, drawn) in _drawn(values, count, coding.is_factor, named, wanted).items()
    }
    amounts = {"outcome": cells[_OUTCOME]} if draws_outcomes else {}
    return Imputations(IMPUTATIONS, {name: cells[name] for name in columns}, amounts)


def _drawn(
    values: Floats, count: Floats, is_factor: list[bool], named: dict[Term, Kind], wanted: list[int]
) -> _Drawn:
    """The last table's are remembered, since a run of priors builds its model on the same rows."""
    key = hashlib.sha256(values.tobytes() + count.tobytes()).digest(), is_factor, named
    for last, found in _LAST[:]:
        if last == key:
            return found
    basis, rng = Basis.learn(values, count, is_factor, named=named), np.random.default_rng(0)
    chain = Chain(values, count, is_factor, basis, wanted, rng, outcome=0)
    found = {c: (chain.blank[c], drawn) for c, drawn in chain.imputations(IMPUTATIONS).items()}
    _LAST[:] = [(key, found)]
    return found


def _outcome_columns(people: Participants, is_timed: bool) -> dict[str, Floats]:
    """What multiplies a function of the covariates in the outcome's log likelihood, it first."""
    columns = {_OUTCOME: people.outcome, "<exposure>": people.exposure}
    if is_timed:
        known = ~np.isnan(people.outcome)
        times, position = np.unique(people.outcome[known], return_inverse=True)
        at_risk = np.cumsum(np.bincount(position, people.count[known])[::-1])[::-1]
        hazard = np.cumsum(np.bincount(position, (people.count * people.event)[known]) / at_risk)
        columns = {_OUTCOME: np.interp(people.outcome, times, hazard), "<event>": people.event}
    columns |= {f"<{role}>": values for role, values in people.extra.items()}
    columns["<weights>"] = np.log(people.weight)
    return {
        n: own for n, own in columns.items() if n == _OUTCOME or np.nanmin(own) < np.nanmax(own)
    }


def _products(
    names: Sequence[str], outcomes: Sequence[str], products: Sequence[Sequence[str]]
) -> dict[Term, Kind]:
    """Each arm has slopes of its own, and the model's products are not shrunk either.

    To borrow slopes between arms would bias their contrast.
    """
    by_arm: list[tuple[str, ...]] = [(), (_ARM,)] if _ARM in names else [()]
    leading = [(*arm, *y) for arm in by_arm for y in [(), *zip(outcomes, strict=True)]]
    others = [name for name in names if name not in (_ARM, _CLUSTER, *outcomes)]
    main = [(*arm, *term) for arm in by_arm for term in (*zip(others, strict=True), *products)]
    # In the log likelihood, a product multiplies the outcome as well.
    rests = [rest for columns in products for rest in combinations(columns, len(columns) - 1)]
    main += [(*term, *rest) for term in leading for rest in rests]
    possible: list[tuple[str, ...]] = [
        (y, name) for y in outcomes for name in others if name != _STUDY
    ]
    kinds = {Kind.NAMED: possible, Kind.MAIN: main, Kind.LEADING: leading}
    return {
        tuple(sorted(map(names.index, term))): kind
        for kind, terms in kinds.items()
        for term in terms
        if term
    }
