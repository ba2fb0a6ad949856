"""From the linear model to the flexible one: shrinkage, curves, products and baseline risk."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.outcomes.outcome import Outcome
from bayestransport.regression.priors import defaults
from bayestransport.regression.priors.shrinkage import Shrinkage
from bayestransport.regression.priors.stated import Prior
from bayestransport.regression.sources.pooling import Pooled
from bayestransport.regression.structure.blocks import BlockBuilder, exchangeable_coding
from bayestransport.regression.structure.coefficients import Block
from bayestransport.regression.structure.derived import (
    Curve,
    Derived,
    Product,
    RiskScore,
    bounded,
    derived_key,
)
from bayestransport.regression.structure.multiplied import multiplied
from bayestransport.regression.structure.predictor import Predictor
from bayestransport.regression.structure.screening import BaselineFit, Cells
from bayestransport.regression.structure.terms import Term
from bayestransport.tables.formulas.expressions import columns_in

# To bound the work, only so many candidates with the largest score statistics are fitted, for the
# baseline and again for the effect. The prior is set for all, and would leave the rest near 0.
_CURVES, _PRODUCTS = 4, 3
# With more distinct rows than this a column is dear, and the statistics are sharp: one will do.
_MANY_ROWS = 24_000
# More are fitted, up to this many, if their statistics stand out among so many candidates.
_MOST = 30
# The best curves, and any with such a statistic, have every column. Others keep the smoothest few.
_DETAILED_CURVES, _PLAIN_TO_SEE, _SMOOTH_COLUMNS = 2, 40.0, 3
_WIDEST_PRODUCT = 16


def make_flexible(
    predictor: Predictor, builder: BlockBuilder, pooled: Pooled, response: Outcome
) -> Predictor:
    """The predictor with all that its plain terms may also do. It needs people's own rows."""
    terms = _plain_terms(predictor, pooled.reference.columns)
    if not terms or not len(pooled.participants):
        return predictor
    prior_scale = builder.prior_scale
    unit = 2 * prior_scale.width("modifier")
    first, *others = response.predictors(pooled.participants, prior_scale.link)
    cells = Cells.of(pooled.participants, pooled.own_pattern, first, unit)
    modifiers = [b.source for b in predictor.of_kind("modifier") if b.source in terms]
    found = _Candidates(terms, set(modifiers), pooled.reference.cells, cells, unit)
    shrinks_baseline = len(predictor.arms) > 1 and pooled.is_randomized
    blocks = [
        replace(block, shrinkage=found.slope_shrinkage(block, shrinks_baseline))
        for block in predictor.blocks
    ]
    derived = list(found.derived())
    # A predictor that only departs from the first has the first's curves and products already.
    parts = ["", *(part.name for part in others if part.width == 1)]
    blocks += [
        replace(block, part=part)
        for part in parts
        for column, modifies in derived
        for block in _blocks_for(column, modifies, found, builder)
    ]
    columns = [column for column, _ in derived]
    if prior_scale.side > 0 and any(source.may_multiply for source in pooled.sources):
        for column, block in multiplied(found.slopes, pooled.participants, builder.classes):
            columns.append(column)
            blocks.append(block)
    return replace(
        predictor,
        blocks=tuple(sorted(blocks, key=lambda block: block.indexed)),
        derived={column.name: column for column in columns},
    )


def _plain_terms(predictor: Predictor, columns: Collection[str]) -> dict[str, Term]:
    """Bare columns with default priors. One that a formula also uses is taken as stated."""
    stated_scales = {scale.name for scale in predictor.scales if not scale.is_default}
    # A term's modifier block comes after its prognostic one, and speaks for it.
    is_default = {
        block.source: block.is_default and block.scale not in stated_scales
        for block in predictor.of_kind("prognostic", "modifier")
        if not block.part
    }
    texts = [
        factor.text
        for term in predictor.terms.values()
        if term.name not in columns
        for factor in term.factors
    ]
    known = [*columns, *(text for text in texts if "(" not in text)]
    in_formulas = {column for text in texts for column in columns_in(text, known)}
    return {
        name: term
        for name, term in predictor.terms.items()
        if name in columns and name not in in_formulas and is_default.get(name)
    }


@dataclass(frozen=True, eq=False)
class _Candidates:
    """The plain terms, and what may be derived from them."""

    terms: dict[str, Term]
    modifiers: set[str]
    crossed: Collection[str]
    cells: Cells
    unit: float

    @cached_property
    def features(self) -> dict[str, Floats]:
        return {name: term.columns(self.cells.covariates) for name, term in self.terms.items()}

    @cached_property
    def lines(self) -> dict[str, Floats]:
        return {name: self.features[name] / term.spread for name, term in self.terms.items()}

    def _fit(self, more: dict[str, Floats]) -> BaselineFit:
        return BaselineFit.of(self.cells, self.lines | more, np.hstack(list(self.lines.values())))

    @cached_property
    def curves(self) -> list[tuple[Curve, bool]]:
        """The curves to fit, each with whether it is also for the effect."""
        numbers = (term for term in self.terms.values() if term.levels is None)
        learnt = (Curve.learn(term, self.features, self.cells.people) for term in numbers)
        curves = [curve for curve in learnt if curve is not None]
        if len(curves) <= _DETAILED_CURVES:
            return [(curve, curve.term in self.modifiers) for curve in curves]
        fit = self._fit({})
        smooth = [curve.smoothest(_SMOOTH_COLUMNS) for curve in curves]
        scores = [_surprise(fit.column_statistics(c.columns(self.features))) for c in smooth]
        chosen = self._short_list(curves, np.array(scores), _CURVES)
        detailed = np.argsort(-np.max(scores, axis=1))[:_DETAILED_CURVES]
        return [
            (curves[k] if k in detailed or max(scores[k]) > _PLAIN_TO_SEE else smooth[k], modifies)
            for k, modifies in chosen
        ]

    @cached_property
    def baseline(self) -> BaselineFit:
        return self._fit({derived_key(c.name): c.columns(self.features) for c, _ in self.curves})

    @cached_property
    def slopes(self) -> dict[str, Floats]:
        """The baseline's, on the link scale and in each term's own units."""
        fitted = self.baseline.slopes
        return {n: fitted[n] * self.unit / self.terms[n].spread for n in sorted(self.terms)}

    def _products(self) -> Iterator[tuple[Product, bool]]:
        widths = {name: own.shape[1] for name, own in self.lines.items()}
        ends = dict(zip(widths, np.cumsum(list(widths.values())), strict=True))
        pairs = [
            _Pair((one, two))
            for one, two in itertools.combinations(self.terms, 2)
            if widths[one] * widths[two] <= _WIDEST_PRODUCT
            and not (one in self.crossed and two in self.crossed)
        ]
        if not pairs:
            return
        statistics = self.baseline.product_statistics(bounded(np.hstack(list(self.lines.values()))))
        span = {name: slice(end - widths[name], end) for name, end in ends.items()}
        scores = [_surprise(statistics[:, *map(span.get, pair.terms)]) for pair in pairs]
        for k, modifies in self._short_list(pairs, np.array(scores), _PRODUCTS):
            one, two = (self.terms[name] for name in pairs[k].terms)
            if product := Product.learn(one, two, self.features, self.cells.people):
                yield product, modifies

    def _short_list(
        self, candidates: Sequence["Curve | _Pair"], scores: Floats, least: int
    ) -> list[tuple[int, bool]]:
        """The positions of those to fit, each with whether it is also for the effect."""
        least = 1 if len(self.cells.arm) > _MANY_ROWS else least
        modifies = np.array([self.modifiers >= set(own.terms) for own in candidates])

        def best(values: Floats, allowed: np.ndarray) -> set[int]:
            order = np.flatnonzero(allowed)[np.argsort(-values[allowed])]
            strong = (values[order] > 1 + np.log(1 + len(order))).sum()
            return set(order[: np.clip(strong, least, _MOST)].tolist())

        effect = best(scores[:, 1], modifies)
        baseline = best(scores[:, 0], np.ones_like(modifies))
        return [(k, k in effect) for k in sorted(effect | baseline)]

    def derived(self) -> Iterator[tuple[Derived, bool]]:
        """Every derived column, with whether it is for the effect."""
        yield from self.curves
        yield from self._products()
        if len(self.modifiers) > defaults.FREE_TERMS:
            fitted = self.baseline.slopes
            slopes = {name: self.slopes[name] for name in sorted(self.modifiers)}
            curves = {
                curve.name: fitted[derived_key(curve.name)] * self.unit
                for curve, _ in self.curves
                if curve.term in self.modifiers
            }
            yield RiskScore(slopes, curves), True

    @cached_property
    def heredity(self) -> dict[str, float]:
        """A factor on each modifier's typical scale: what moves the baseline likelier modifies."""
        if len(self.modifiers) <= defaults.FREE_TERMS:
            return dict.fromkeys(self.modifiers, 1.0)
        fitted = {name: self.lines[name] @ self.baseline.slopes[name] for name in self.modifiers}
        for curve in (curve for curve, _ in self.curves if curve.term in fitted):
            slopes = self.baseline.slopes[derived_key(curve.name)]
            fitted[curve.term] += curve.columns(self.features) @ slopes
        sizes = {name: self.cells.people @ fitted[name] ** 2 for name in sorted(fitted)}
        mean = sum(sizes.values()) / len(sizes)
        return {name: float(size / (mean + 1e-12) + 0.2) / 1.2 for name, size in sizes.items()}

    def _centred(self, columns: Floats) -> Floats:
        people = self.cells.people
        return np.asarray((columns - people @ columns / people.sum()) * np.sqrt(people)[:, None])

    @cached_property
    def _arms(self) -> Floats:
        return self._centred(np.eye(self.cells.arm.max() + 1)[self.cells.arm])

    def _imbalance(self, term: str) -> float:
        """The share of the arms' variance that a term explains beyond chance, as blocks may."""
        arms, lines = self._arms, self._centred(self.lines[term])
        slopes, _, rank, _ = np.linalg.lstsq(lines, arms, rcond=1e-9)
        explained = ((lines @ slopes) ** 2).sum() / max((arms**2).sum(), 1e-300)
        return max(float(explained - rank / self.cells.people.sum()), 0.0)

    def slope_shrinkage(self, block: Block, shrinks_baseline: bool) -> Shrinkage | None:
        """Baseline slopes stay free where they are the answer, or must remove confounding."""
        if block.source not in self.terms or not block.is_default or block.scale or block.indexed:
            return None
        if block.kind == "prognostic" and shrinks_baseline:
            return defaults.baseline_shrinkage(len(self.terms), self._imbalance(block.source))
        if block.kind != "modifier":
            return None
        evenness = _evenness(self.terms[block.source], self.features[block.source])
        return defaults.modifier_shrinkage(
            len(self.modifiers), self.heredity[block.source], evenness
        )


@dataclass(frozen=True)
class _Pair:
    terms: tuple[str, ...]


def _surprise(statistics: Floats) -> Floats:
    """By how many SDs some columns' summed statistics pass their mean, for baseline and effect."""
    each = statistics.reshape(2, -1)
    return np.asarray((each - 1).sum(axis=1) / np.sqrt(2 * each.shape[1]))


def _evenness(term: Term, columns: Floats) -> float:
    """A factor's or an indicator's SD over what it would be with equal shares; 1 for a number."""
    if len(term.levels or ()) > 2:
        return float(term.spread / np.sqrt(1 - 1 / columns.shape[1]))
    ends = columns.min(), columns.max()
    is_indicator = ends[0] < ends[1] and np.isin(columns, ends).all()
    return min(float(2 * term.spread / (ends[1] - ends[0])), 1.0) if is_indicator else 1.0


def _blocks_for(
    column: Derived, modifies: bool, found: _Candidates, builder: BlockBuilder
) -> Iterator[Block]:
    def block(kind: str, coding: Floats, width: float, typical: float) -> Block:
        return Block(
            f"flexible_{kind}",
            column.name,
            column.labels,
            coding,
            sd=width,
            prior=Prior("Normal", sigma=width),
            shrinkage=Shrinkage(typical),
        )

    if isinstance(column, RiskScore):
        width, typical = defaults.RISK_WIDTH * builder.stretch("modifier"), defaults.RISK_TYPICAL
    else:
        factors = len(column.terms)
        width = builder.prior_scale.width("flexible_prognostic") * builder.stretch("prognostic")
        typical = defaults.typical_scale("prognostic", len(found.terms), factors)
        yield block("prognostic", np.ones((len(builder.arms), 1)), width, typical)
        width = builder.prior_scale.width("modifier") * builder.stretch("modifier")
        typical = defaults.typical_scale("modifier", len(found.modifiers), factors)
        if modifies and isinstance(column, Curve):
            typical *= found.heredity[column.term]
    if modifies:
        coding = exchangeable_coding(max(builder.classes) + 1)[list(builder.classes)]
        yield block("modifier", coding, width, typical)
