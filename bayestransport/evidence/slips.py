"""Slips in a trial's rows that would give a confident wrong answer."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Integers
from bayestransport.core.errors import BayesTransportError, listing, warn
from bayestransport.tables.codes import suspected_codes
from bayestransport.tables.columns import describe_row, match_column, numbers
from bayestransport.tables.labels import label_key
from bayestransport.tables.participants import Participants
from bayestransport.tables.tallies import comparable, count_column

if TYPE_CHECKING:
    from bayestransport.evidence.trial import Trial

_CHANCE = 1e-6
_MOST_DOSES = 10
_MOST_LEVELS = 12
_MANY = 20


def check_roles(
    frame: pd.DataFrame, rows: Participants, roles: Mapping[str, str], name: str
) -> tuple[str, ...]:
    """Refuse or warn of slips in the outcome, the event and the arms. `rows` are all of `frame`."""
    found = []
    for role in ("outcome", "exposure"):
        if role in roles:
            found += suspected_codes(frame[roles[role]], getattr(rows, role), repr(name))
    if "event" in roles:
        found += censoring_doubts(roles["event"], rows)
    if "treatment" in roles:
        found += _doses(frame[roles["treatment"]], rows)
    return tuple(map(warn, found))


def censoring_doubts(column: str, rows: Participants) -> list[str]:
    """Signs that the column named as the event marks censoring instead."""
    remedy = "event= must be 1 for an event and 0 for censoring."
    if column.casefold() == "cnsr":
        raise BayesTransportError(
            f"event={column!r} is ADaM's censoring flag, which is 1 for censoring. {remedy} "
            f"Add a column that holds {column} == 0, and name that."
        )
    last = rows.outcome == np.nanmax(rows.outcome, initial=-np.inf)
    heaped = np.nansum(rows.count[last])
    if heaped >= max(_MANY / 2, np.nansum(rows.count) / 10) and (rows.event[last] == 1).all():
        return [
            f"event={column!r} is 1 for all {heaped:,.0f} people at the last time "
            f"({rows.outcome[last][0]:g}), as a flag of censoring would be. {remedy}"
        ]
    if "censor" in column.casefold():
        return [f"event={column!r} is named as a flag of censoring. {remedy} If it is, rename it."]
    return []


def _doses(column: pd.Series, rows: Participants) -> list[str]:
    if column.dtype.kind not in "iuf" or len(rows.arms) <= _MOST_DOSES:
        return []
    if column.groupby(rows.study).nunique().max() <= _MOST_DOSES:
        return []
    found = (
        f"treatment={column.name!r} holds {len(rows.arms)} different numbers ({column.min():g} to "
        f"{column.max():g}), and each would be an unrelated arm. If it is a dose, name the "
        "randomized arm or group the doses. If these are arms, label them with text."
    )
    if (column % 1 > 0).any() or pd.Series(rows.count).groupby(rows.arm).sum().min() < _MANY:
        raise BayesTransportError(found)
    return [found]


def check_covariates(trials: Sequence["Trial"], patterns: pd.DataFrame) -> tuple[str, ...]:
    """Warn of slips that show once the trials meet a model, whose covariates `patterns` has."""
    found = []
    for trial in trials:
        own = {c: name for c in patterns if (name := match_column(trial.columns, c))}
        frame = trial.data.set_axis(trial.participants.row - 1)
        for column, name in own.items():
            if patterns[column].dtype != "category":
                values = numbers(frame[name], argument=f"In {trial.name!r}, the term")
                found += suspected_codes(frame[name], values, repr(trial.name))
        if "count" in trial.roles:
            continue
        if count := count_column(frame, [*own.values(), *trial.roles.values()]):
            found.append(
                f"{trial.name!r} looks like a table of counts, but each of its {len(frame):,} rows "
                f"is read as one person. If {count!r} counts people, give count={count!r}."
            )
        if "person" not in trial.roles:  # which has told its people apart
            found += _copied_rows([trial]) or _repeated_people(trial, frame)
    for pair in combinations([trial for trial in trials if "count" not in trial.roles], 2):
        _refuse_imputations(*pair)
        if copied := _copied_rows(pair):
            found += copied
            break
    for column in patterns:
        found += _other_coding(trials, str(column))
    return tuple(map(warn, found))


def _copied_rows(trials: Sequence["Trial"]) -> list[str]:
    """Rows that occur twice, in one trial or in two, more surely than chance could make them."""
    columns = [c for c in trials[0].columns if all(c in trial.columns for trial in trials)]
    frame = pd.concat([trial.data[columns] for trial in trials], ignore_index=True)
    parts = [trial.participants for trial in trials]
    outcome = pd.Series(np.concatenate([part.outcome for part in parts]))
    rows, group = _twins(frame)
    if len(rows) < _MANY / 2:
        return []
    arm = np.concatenate([np.array([label_key(a) for a in p.arms])[p.arm] for p in parts])
    records = pd.DataFrame({"group": group, "arm": arm[rows], "outcome": outcome.to_numpy()[rows]})
    copies = records.value_counts().to_numpy()
    spare = int(copies.sum() - len(copies))
    # Twins in every other column would now and then differ in arm or outcome.
    alike = (outcome.value_counts(normalize=True) ** 2).sum() ** spare
    is_certain = len(copies) == group.max() + 1 and alike < _CHANCE and spare < 0.9 * len(frame)
    is_doubled = len(rows) == len(frame) and len(copies) >= 2 * _MANY and np.gcd.reduce(copies) > 1
    first = rows[records.duplicated(keep=False).to_numpy()]
    is_across = len(first) and first[0] < len(parts[0]) <= first[-1]
    if not (is_certain or is_doubled) or (len(trials) > 1 and not is_across):
        return []
    return [
        f"{spare:,} rows of {' and '.join(repr(trial.name) for trial in trials)} repeat others in "
        f"every column, starting with row {parts[0].row[first[0]]}. People counted twice make "
        "every interval too narrow. Keep one row for each person, or give person= and visit=."
    ]


def _refuse_imputations(first: "Trial", second: "Trial") -> None:
    """Two trials that agree in most values, row by row, and not in all are one trial imputed."""
    one, two = first.participants, second.participants
    if len(one) != len(two) or len(one) < 2 * _MANY:
        return
    pairs = [(one.outcome, two.outcome), (one.arm, two.arm)]
    pairs += [(first.data[c], second.data[c]) for c in first.columns if c in second.columns]
    cells = [np.split(pd.factorize(np.r_[a, b], use_na_sentinel=False)[0], 2) for a, b in pairs]
    # The rows may have been sorted anew, so they go in the order of the columns that had no blanks.
    whole = [pair for pair in cells[1:] if np.array_equal(*np.sort(pair))]
    if not whole:
        return
    orders = np.lexsort([a for a, _ in whole]), np.lexsort([b for _, b in whole])
    cells = [[a[orders[0]], b[orders[1]]] for a, b in cells]
    same = np.array([np.mean(a == b) for a, b in cells])
    if same[1] < 1:
        return
    # Trials of one design can share a sorted column, so what counts is the order of the outcomes.
    a, b = cells[0]
    by_chance = np.mean(a == np.roll(b, 1)) + np.mean(a == np.roll(b, -1))
    excess = (same[0] - by_chance / 2) / max(1 - by_chance / 2, 1e-9)
    if excess > max(0.2, 6 / len(a) ** 0.5) and np.mean(a[1:] != a[:-1]) > 0.05 and same.min() < 1:
        raise BayesTransportError(
            f"{first.name!r} and {second.name!r} have the same arms and {same[0]:.0%} of the same "
            "outcomes, row by row, so they hold the same people, who would be counted twice. If "
            "they are imputations of one trial, stack them in one table and name the column that "
            "numbers them as imputation=."
        )


def _twins(frame: pd.DataFrame) -> tuple[Integers, Integers]:
    """The rows that equal another, and their groups. Each column narrows the search."""
    rows, group = np.arange(len(frame)), np.zeros(len(frame), dtype=np.int64)
    for _, column in sorted(frame.items(), key=lambda item: item[1].dtype.kind != "f"):
        if not len(rows):
            break
        codes, values = pd.factorize(comparable(column.iloc[rows]).array, use_na_sentinel=False)
        group = pd.factorize(group * len(values) + codes)[0]
        shared = np.bincount(group)[group] > 1
        rows, group = rows[shared], group[shared]
    return rows, pd.factorize(group)[0]


def _repeated_people(trial: "Trial", frame: pd.DataFrame) -> list[str]:
    """A column whose values each mark a few rows of one arm, as a person's visits do."""
    if "cluster" in trial.roles or len(trial.arms) < 2:
        return []
    arm = pd.Series(trial.participants.arm, frame.index)
    for name in trial.columns:
        head = comparable(frame[name].iloc[:1000])
        if head.dtype.kind == "f" and (head.to_numpy(float, na_value=0) % 1 > 0).any():
            continue
        codes = pd.factorize(head.array)[0]
        pairs = (codes * len(trial.arms) + trial.participants.arm[:1000])[codes >= 0]
        if not 0 < len(np.unique(pairs)) == codes.max() + 1:  # some value is in two arms
            continue
        column = comparable(frame[name])
        groups = arm.groupby(column).agg(["size", "min", "max"])
        repeated = groups[groups["size"] > 1]
        in_two_arms = (repeated["min"].value_counts() >= _MANY / 2).sum() > 1
        if in_two_arms and (groups["min"] == groups["max"]).all() and groups["size"].max() <= 12:
            row = describe_row(frame.index, int(np.argmax(column.duplicated() & column.notna())))
            return [
                f"In {trial.name!r}, {len(repeated):,} values of {name!r} have several rows, all "
                f"in one arm (first in {row}). If these are one person's rows, each is being "
                f"counted as a new person: keep one row each, or give person={name!r} and visit=. "
                f"If they are groups of people, give cluster={name!r}."
            ]
    return []


def _other_coding(trials: Sequence["Trial"], column: str) -> list[str]:
    """Two studies that each often have a value which the other never has."""
    if sum(len(trial.studies) for trial in trials) < 2:
        return []
    codings: dict[frozenset[str], tuple[int, object, set[str]]] = {}
    for position, trial in enumerate(trials):
        rows, name = trial.participants, match_column(trial.columns, column)
        if trial.data[name].nunique() > 2 * _MOST_LEVELS:
            return []
        codes, values = pd.factorize(trial.data[name])
        labels = np.array([label_key(value) for value in values.tolist()], dtype=object)
        people = np.zeros((len(rows.studies), len(values) + 1))  # the last column is for blanks
        np.add.at(people, (rows.study, codes), rows.count)
        for study, sizes in enumerate(people[:, :-1]):
            if 1 < len(keys := labels[sizes > 0]) <= _MOST_LEVELS:
                common = set(labels[sizes >= _MANY / 2])
                codings.setdefault(frozenset(keys), (position, rows.studies[study], common))
    for (ours, first), (theirs, second) in combinations(codings.items(), 2):
        # Sites of one trial may well serve different people, so there only a like pair counts.
        is_shifted = len(ours) == len(theirs) == 2 and "".join(ours | theirs).isdigit()
        is_comparable = first[0] != second[0] or is_shifted or not ours & theirs
        if is_comparable and first[2] - theirs and second[2] - ours:
            return [
                f"Column {column!r} holds {listing(sorted(ours))} in {first[1]!r} but "
                f"{listing(sorted(theirs))} in {second[1]!r}. If these code the same categories, "
                "recode one study to match the other: they now count as different."
            ]
    return []
