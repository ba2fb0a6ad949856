"""The predictors of every imputation model, as one design that is quick to rebuild."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import combinations, product
from typing import NamedTuple, Self

import numpy as np

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.numerics.weighted import moments

type Term = tuple[int, ...]

MOST_LEVELS = 300
# Columns of the design that each optional kind of term may take.
_ROOM = 64
_MOST_KNOTS = 7


class Kind(IntEnum):
    """Terms that are shrunk alike, in order of importance."""

    CONSTANT = 0
    LEADING = 1
    MAIN = 2
    NAMED = 3
    BEND = 4
    PAIR = 5
    CELL = 6


class Block(NamedTuple):
    """One term: the data's columns that it reads, and its places in the design."""

    kind: Kind
    reads: frozenset[int]
    places: Integers


@dataclass(frozen=True, eq=False)
class Basis:
    """Products of simple features: a scaled number, a hinge of one, or a level's indicator.

    Feature i is `(value - centre[i]) * scale[i]`, and no less than `floor[i]`. Its value is that
    of column `source[i]` or, where `level[i]` is not NaN, whether that column holds this code.
    """

    source: Integers
    level: Floats
    centre: Floats
    scale: Floats
    floor: Floats
    factors: Integers  # for each place in the design, its features; -1 is a constant
    blocks: tuple[Block, ...]

    @classmethod
    def learn(
        cls,
        values: Floats,
        weights: Floats,
        is_factor: Sequence[bool],
        *,
        named: Mapping[Term, Kind] | None = None,
        has_spare: bool = False,
    ) -> Self:
        """Every column, the `named` products, and what else there is room for.

        With `has_spare`, each factor gets a feature for code -1, a level that no row here has.
        """
        built = _Features(values, weights, is_factor, has_spare)
        columns = range(values.shape[1])
        terms: dict[Term, Kind] = {(c,): Kind.MAIN for c in columns}
        terms |= {t: kind for t, kind in (named or {}).items() if built.width(t) <= MOST_LEVELS}
        pairs = [pair for pair in combinations(columns, 2) if pair not in terms]
        # Narrower pairs first, and all of one width or none, so that names decide nothing.
        widths = np.array([built.width(pair) for pair in pairs])
        terms |= {
            pair: Kind.PAIR
            for pair, width in zip(pairs, widths, strict=True)
            if widths[widths <= width].sum() <= _ROOM
        }
        listed: list[tuple[Kind, Term, list[Term]]] = [(Kind.CONSTANT, (), [(-1,)])]
        listed += [(kind, term, built.products(term)) for term, kind in terms.items()]
        listed += [(Kind.BEND, (c,), [(i,) for i in own]) for c, own in built.hinges.items()]
        few = tuple(c for c in columns if built.is_few[c])
        for cell in (few, *combinations(few, max(len(few) - 1, 0))):
            if len(cell) > 2 and cell not in terms and built.width(cell) * len(few) <= _ROOM:
                listed.append((Kind.CELL, cell, built.products(cell)))
        blocks, factors = [], list[Term]()
        for kind, reads, own in sorted(listed, key=lambda item: item[0]):
            blocks.append(Block(kind, frozenset(reads), len(factors) + np.arange(len(own))))
            factors += own
        depth = max(map(len, factors))
        padded = np.array([own + (-1,) * (depth - len(own)) for own in factors])
        source, *rest = np.array(built.rows).reshape(-1, 5).T
        return cls(source.astype(np.int64), *rest, padded, tuple(blocks))  # type: ignore[call-arg]

    def matrix(self, values: Floats) -> Floats:
        """Rows by places."""
        features = np.ones((len(self.source) + 1, len(values)))
        own, is_level = values.T[self.source], ~np.isnan(self.level)
        own[is_level] = own[is_level] == self.level[is_level, None]
        scaled = (own - self.centre[:, None]) * self.scale[:, None]
        np.maximum(scaled, self.floor[:, None], out=features[:-1])
        design = features[self.factors[:, 0]]
        for factor in self.factors.T[1:]:
            used = np.flatnonzero(factor >= 0)
            design[used] *= features[factor[used]]
        return np.asarray(design.T)


class _Features:
    """Lists the features of each column. Blanks play no part in it."""

    def __init__(
        self, values: Floats, weights: Floats, is_factor: Sequence[bool], has_spare: bool
    ) -> None:
        self.rows: list[tuple[float, float, float, float, float]] = []
        self.mains: dict[int, list[int]] = {}
        self.spares: dict[int, list[int]] = {}
        self.hinges: dict[int, list[int]] = {}
        self.is_few: list[bool] = []
        knots = min(_ROOM // 2 // max(len(is_factor) - sum(is_factor), 1), _MOST_KNOTS)
        for column, own in enumerate(values.T):
            known, weight = own[~np.isnan(own)], weights[~np.isnan(own)]
            distinct, codes = np.unique(known, return_inverse=True)
            self.is_few.append(is_factor[column] or len(distinct) <= 2)
            if self.is_few[-1]:
                commonest = np.argsort(-np.bincount(codes, weight), kind="stable")[:MOST_LEVELS]
                self._add_levels(column, distinct[np.sort(commonest)])
            else:
                self._add_number(column, known, weight, knots)
            if has_spare and is_factor[column]:
                self.spares[column] = [self._add(column, -1, 0, 1, -np.inf)]

    def _add(self, *row: float) -> int:
        self.rows.append(row)  # type: ignore[arg-type]
        return len(self.rows) - 1

    def _add_levels(self, column: int, levels: Floats) -> None:
        centre, kept = 1 / len(levels), levels if len(levels) > 2 else levels[1:]
        self.mains[column] = [self._add(column, level, centre, 1, -np.inf) for level in kept]

    def _add_number(self, column: int, known: Floats, weight: Floats, knots: int) -> None:
        mean, sd = moments(known, weight)
        self.mains[column] = [self._add(column, np.nan, mean, 1 / sd, -np.inf)]
        # Hinges face outwards, and the outer ones lie far out so that a tail can go its own way.
        places = (1 - np.cos(np.pi * (np.arange(knots) + 1) / (knots + 1))) / 2
        found = np.unique(np.quantile(known, places, weights=weight, method="inverted_cdf"))
        self.hinges[column] = [
            self._add(column, np.nan, knot, (1 if knot >= mean else -1) / sd, 0) for knot in found
        ]

    def width(self, term: Term) -> float:
        return float(np.prod([float(len(self.mains[column])) for column in term]))

    def products(self, term: Term) -> list[Term]:
        spare = self.spares.get(term[0], []) if len(term) == 1 else []
        return [*product(*(self.mains[column] for column in term)), *((i,) for i in spare)]
