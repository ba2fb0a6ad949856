"""A model's terms as written, read against the evidence's columns."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bayestransport.core.errors import BayesTransportError
from bayestransport.evidence.source import Source
from bayestransport.evidence.trial import Trial
from bayestransport.tables.columns import find_column
from bayestransport.tables.formulas.expressions import columns_in, factor_column, parse_term

type Written = tuple[str, ...]


@dataclass(frozen=True)
class Formula:
    """Terms as tuples of factors, in an order of their own. Every modifier is also in `terms`."""

    terms: tuple[Written, ...]
    modifiers: frozenset[Written]
    subgroups: tuple[str, ...]
    columns: tuple[str, ...]
    modifier_columns: tuple[str, ...]

    @property
    def products(self) -> list[tuple[str, ...]]:
        """The sets of columns that interact."""
        read = ({c for factor in t for c in columns_in(factor, self.columns)} for t in self.terms)
        sets = {tuple(sorted(columns)) for columns in read} | {self.subgroups}
        return sorted(columns for columns in sets if len(columns) > 1)

    @property
    def factor_columns(self) -> list[str]:
        """The columns written as C(x) and never bare, whose numbers are therefore labels."""
        factors = {factor for term in self.terms for factor in term}
        declared = {factor_column(factor, self.columns) for factor in factors}
        return [column for column in self.columns if column in declared - factors]


def as_names(value: str | Iterable[str] | None, argument: str) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    names = () if value is None else (value,) if isinstance(value, str) else value
    names = tuple(names) if isinstance(names, Iterable) else (names,)
    if not all(isinstance(name, str) for name in names):
        raise BayesTransportError(f"{argument}={value!r} must be a name or a list of names.")
    return names


def parse_formula(
    sources: Sequence[Source],
    modifiers: Iterable[str],
    prognostic: Iterable[str],
    subgroups: Iterable[str],
) -> Formula:
    """Read the terms against the sources' columns. A product brings its margins with it."""
    trials = [source for source in sources if isinstance(source, Trial)]
    roles = {column: role for source in trials for role, column in source.roles.items()}
    roles |= {column: "auxiliary column" for source in trials for column in source.auxiliary}
    known = list(
        dict.fromkeys([*(c for source in trials or sources for c in source.columns), *roles])
    )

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
