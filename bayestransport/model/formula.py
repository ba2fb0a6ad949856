"""Which terms a model has: those that the user names, or those that the diagram calls for."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from bayestransport.data.columns import find_column, match_column
from bayestransport.data.expressions import columns_in, parse_term
from bayestransport.data.participants import distinct
from bayestransport.data.reference import Reference
from bayestransport.data.trial import Trial
from bayestransport.errors import BayesTransportError

type Written = tuple[str, ...]

# The diagram's categorical columns are crossed while cells average this many people per arm...
_PEOPLE_PER_CELL = 5
# ...and this share of people are in cells that hold every arm.
_SHARE_IN_FULL_CELLS = 0.99


@dataclass(frozen=True)
class Formula:
    """Terms as tuples of factors, in an order of their own. Every modifier is also in `terms`."""

    terms: tuple[Written, ...]
    modifiers: frozenset[Written]
    subgroups: tuple[str, ...]
    columns: tuple[str, ...]
    modifier_columns: tuple[str, ...]


def as_names(value: str | Iterable[str] | None, argument: str) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    names = () if value is None else (value,) if isinstance(value, str) else value
    names = tuple(names) if isinstance(names, Iterable) else (names,)
    if not all(isinstance(name, str) for name in names):
        raise BayesTransportError(f"{argument}={value!r} must be a name or a list of names.")
    return names


def parse_formula(
    sources: Sequence[Trial],
    modifiers: Iterable[str],
    prognostic: Iterable[str],
    subgroups: Iterable[str],
) -> Formula:
    """Read the terms against the sources' columns. A product brings its margins with it."""
    roles = {column: role for source in sources for role, column in source.roles.items()}
    known = list(dict.fromkeys([*(c for source in sources for c in source.columns), *roles]))

    def expand(texts: Iterable[str]) -> set[Written]:
        products = [sorted(set(term)) for text in texts for term in parse_term(text, known)]
        return {
            m for p in products for n in range(len(p)) for m in itertools.combinations(p, n + 1)
        }

    def columns_of(terms: Iterable[Written]) -> tuple[str, ...]:
        return tuple(
            sorted({c for term in terms for factor in term for c in columns_in(factor, known)})
        )

    cells = tuple(sorted({find_column(known, name, argument="subgroups") for name in subgroups}))
    modifying = expand(modifiers) | {(column,) for column in cells}
    terms = sorted(modifying | expand(prognostic), key=lambda term: (len(term), term))
    for column in columns_of(terms):
        if column in roles:
            raise BayesTransportError(
                f"{column!r} is the trial's {roles[column]}, so it cannot be in a term. Terms are "
                "baseline covariates alone: the model adds arms, studies and clusters itself."
            )
    return Formula(
        tuple(terms), frozenset(modifying), cells, columns_of(terms), columns_of(modifying)
    )


def measured_in_all(sources: Sequence[Trial]) -> tuple[str, ...]:
    """The covariates that every source has."""
    shared = (c for c in sources[0].columns if all(match_column(s.columns, c) for s in sources[1:]))
    return tuple(shared)


def is_indicator(source: Trial, column: str) -> bool:
    """Whether a column holds only 0 and 1, which are then labels like any others."""
    values = source.data[column].dropna()
    return bool(values.dtype.kind in "iuf" and values.isin((0, 1)).all())


def crossable(reference: Reference) -> tuple[str, ...]:
    """The categorical columns to cross: as many as the data can fill, those with few
    levels first."""
    factors = [c for c in reference.covariates if len(c.levels or ()) > 1]
    people = reference.counts.sum()
    chosen: list[str] = []
    for factor in sorted(factors, key=lambda c: (len(c.levels or ()), c.name)):
        cell, first = distinct(
            *(reference.patterns[c].cat.codes.to_numpy() for c in (*chosen, factor.name))
        )
        counts = np.array([np.bincount(cell, arm) for arm in reference.counts.T])
        roomy = people >= _PEOPLE_PER_CELL * len(first) * len(reference.arms)
        if not chosen or (
            roomy and counts[:, counts.all(axis=0)].sum() >= _SHARE_IN_FULL_CELLS * people
        ):
            chosen.append(factor.name)
    return tuple(sorted(chosen))
