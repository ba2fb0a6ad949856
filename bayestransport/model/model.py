"""The model: evidence, terms and priors, put together and checked."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayestransport.arrays import Floats, Integers
from bayestransport.data.participants import Participants
from bayestransport.data.reference import Reference
from bayestransport.data.tables import digest
from bayestransport.data.trial import Trial
from bayestransport.errors import BayesTransportError, listing, warn
from bayestransport.families import find_family
from bayestransport.model.blocks import BlockBuilder
from bayestransport.model.defaults import DENSE_LEVELS, POOLED_LEVELS, Yardstick
from bayestransport.model.description import Description
from bayestransport.model.formula import (
    Formula,
    as_names,
    crossable,
    is_indicator,
    measured_in_all,
    parse_formula,
)
from bayestransport.model.likelihood import Likelihood, collapsed_rows
from bayestransport.model.predictor import Predictor
from bayestransport.model.printing import describe, describe_html, prior_table
from bayestransport.model.priors import Priors
from bayestransport.model.sources import (
    Evidence,
    Pooled,
    arm_classes,
    arm_sizes,
    as_sources,
    pool,
    require_connected,
    summarize,
)
from bayestransport.model.terms import (
    MAX_COLUMNS,
    MAX_GROUPS,
    Grouping,
    learn_terms,
    too_many_columns,
)

if TYPE_CHECKING:
    from bayestransport.graph.diagram import SelectionDiagram

# Distinct rows times dense coefficients: 8 GB of design.
MAX_DESIGN = 1_000_000_000


class Model:
    """A hierarchical outcome model. Building one checks everything and samples nothing.

    Parameters
    ----------
    evidence
        A `Trial`, or a list of sources. The first source's control is the model's.
    diagram
        A `SelectionDiagram`, or anything that builds one. It chooses the terms if none are named,
        and checks them otherwise.
    modifiers
        Terms on which the effect may depend: columns, or formula terms such as "age:sex",
        "bs(age, df=4)" and "I(w**2)". A modifier is also prognostic.
    prognostic
        Terms that only shift the baseline.
    subgroups
        Columns whose crossed cells get partially pooled effects.
    same_modifiers
        Groups of arms, such as drugs of one class, whose effects vary with covariates alike.
    link
        By default the family's first: identity, logit or log.
    priors
        A `Priors`. Print the model to see every prior as resolved.
    """

    def __init__(
        self,
        evidence: Evidence,
        *,
        diagram: Any = None,
        modifiers: str | Iterable[str] = (),
        prognostic: str | Iterable[str] = (),
        subgroups: str | Iterable[str] = (),
        same_modifiers: Any = (),
        link: str | None = None,
        priors: Priors | None = None,
    ) -> None:
        self.evidence = as_sources(evidence)
        if not isinstance(priors, Priors | None):
            raise BayesTransportError(
                f"priors={priors!r} is not a Priors. Give Priors(effect=..., ...)."
            )
        named = {"modifiers": modifiers, "prognostic": prognostic, "subgroups": subgroups}
        terms = {argument: as_names(value, argument) for argument, value in named.items()}
        diagram = _as_diagram(diagram)
        formula, self._pooled, reference, self._pattern = _settle_terms(
            self.evidence, diagram, terms
        )
        people, first = self._pooled.people, self.evidence[0]
        require_connected(arm_sizes(people), people.arms)
        classes = arm_classes(same_modifiers, people.arms)
        yardstick = Yardstick.measure(people, _choose_link(first.family, link))
        builder = BlockBuilder(priors or Priors(), yardstick, people.arms, classes)
        predictor = _build_predictor(builder, formula, self._pooled, reference)
        nuisances = map(builder.resolve, find_family(first.family).nuisances(yardstick.within_sd))
        groups = [
            [a for a, c in zip(people.arms, classes, strict=True) if c == k] for k in set(classes)
        ]
        self.description = Description(
            name=", ".join(source.name for source in self.evidence),
            outcome=first.outcome,
            treatment=first.treatment,
            better=next((source.better for source in self.evidence if source.better), None),
            family_name=first.family,
            yardstick=yardstick,
            predictor=predictor,
            nuisances=tuple(nuisances),
            arguments={
                **terms,
                "diagram": None if diagram is None else diagram.to_dict(),
                "same_modifiers": [group for group in groups if len(group) > 1],
                "link": link,
                "priors": builder.priors,
            },
            reference=reference,
            study_counts=_study_counts(self._pooled, self._pattern),
            exposure=_exposure(self.evidence, self._pooled, self._pattern),
            donors=_donors(self.evidence, diagram, reference),
            measured=measured_in_all(self.evidence),
            dropped=self._pooled.dropped,
            warnings=(*self._pooled.warnings, *_warn_of_idle(builder.idle_priors())),
            digest=_digest(self._pooled, self._pattern, reference),
        )

    @classmethod
    def rebuild(cls, description: Description, evidence: Evidence, **changes: Any) -> "Model":
        """The described model on `evidence`, with some arguments changed."""
        diagram = description.diagram if description.has_diagram else None
        arguments: dict[str, Any] = description.arguments | {"diagram": diagram} | changes
        return cls(evidence, **arguments)

    @cached_property
    def likelihoods(self) -> tuple[Likelihood, ...]:
        """The parts of the likelihood, collapsed."""
        d = self.description
        sd = d.yardstick.within_sd
        return (
            collapsed_rows(self._pooled.people, self._pattern, d.predictor, d.family, d.link, sd),
        )

    @property
    def rarer_outcomes(self) -> Floats:
        """By arm, the events or the people without one, whichever are fewer.

        Infinite if continuous.
        """
        people, family = self.participants, self.description.family
        if not family.discrete:
            return np.full(len(people.arms), np.inf)
        events = np.bincount(people.arm, people.count * people.outcome)
        return np.minimum(
            events, np.bincount(people.arm, people.count) * family.mean_range[1] - events
        )

    @property
    def participants(self) -> Participants:
        """The complete rows that the model uses, with their covariates conformed."""
        return self._pooled.people

    @property
    def diagram(self) -> "SelectionDiagram":
        """The diagram given, or the one that the terms imply."""
        return self.description.diagram

    @property
    def priors(self) -> pd.DataFrame:
        """Every prior as resolved, in the user's units."""
        return prior_table(self.description)

    def __repr__(self) -> str:
        return describe(self.description)

    def _repr_html_(self) -> str:
        return describe_html(self.description)


def _as_diagram(diagram: Any) -> "SelectionDiagram | None":
    if diagram is None:
        return None
    from bayestransport.graph.diagram import SelectionDiagram

    return diagram if isinstance(diagram, SelectionDiagram) else SelectionDiagram(diagram)


def _question(sources: Sequence[Trial]) -> dict[str, Any]:
    first = sources[0]
    return {
        "treatment": first.treatment,
        "outcome": first.outcome,
        "measured": measured_in_all(sources),
    }


def _settle_terms(
    sources: Sequence[Trial], diagram: "SelectionDiagram | None", terms: dict[str, tuple[str, ...]]
) -> tuple[Formula, Pooled, Reference, Integers]:
    """The formula, the rows that it can use, their patterns, and each row's pattern."""
    formula = parse_formula(sources, **terms)
    observational = any(source.observational for source in sources)
    from_diagram = diagram is not None and not formula.terms
    categorical = formula.subgroups
    if diagram is not None:
        from bayestransport.graph.rules import check_terms, choose_terms

        if from_diagram:
            chosen = choose_terms(diagram, **_question(sources), observational=observational)
            formula = parse_formula(sources, chosen, (), ())
            categorical = tuple(c for c in chosen if all(is_indicator(s, c) for s in sources))
        else:
            check_terms(diagram, formula.columns, **_question(sources), observational=observational)
    elif observational:
        raise BayesTransportError(
            "An observational source needs diagram=, to check that the terms close its back doors. "
            "Draw the causes of treatment as arrows into it."
        )
    pooled = pool(sources, formula.columns, categorical)
    reference, pattern = summarize(pooled)
    if from_diagram:
        formula = replace(formula, subgroups=crossable(reference))
    reference = replace(reference, cells=formula.subgroups, modifiers=formula.modifier_columns)
    return formula, pooled, reference, pattern


def _choose_link(family: str, link: str | None) -> str:
    links = find_family(family).links
    if link is not None and link not in links:
        raise BayesTransportError(
            f"link={link!r} does not suit family={family!r}. Choose from: {listing(links)}."
        )
    return link or links[0]


def _build_predictor(
    builder: BlockBuilder, formula: Formula, pooled: Pooled, reference: Reference
) -> Predictor:
    people, patterns = pooled.people, reference.patterns
    for what, labels in (("study", people.studies), ("cluster", people.clusters)):
        if len(labels) > MAX_GROUPS:
            raise BayesTransportError(
                f"{what}= has {len(labels):,} values, past the limit of {MAX_GROUPS:,}. "
                "Check that it names groups of people and not an identifier."
            )
    levels = {c.name: len(c.levels or ()) for c in reference.covariates}
    wide = [
        term for term in formula.terms if len(term) == 1 and levels.get(term[0], 0) > DENSE_LEVELS
    ]
    narrow = [term for term in formula.terms if term not in wide]
    _require_size(len(narrow), len(patterns))
    terms = learn_terms(narrow, patterns, reference.counts.sum(axis=1))
    builder.add_arms()
    for written, term in terms.items():
        pooled_levels = len(term.levels or ()) >= POOLED_LEVELS or written == formula.subgroups
        builder.add_term(
            term, modifies=written in formula.modifiers, pooled=bool(term.levels) and pooled_levels
        )
    crossed = tuple(column for column in formula.subgroups if levels[column] > 1)
    groupings = {
        columns: Grouping.learn(columns, patterns)
        for columns in (*wide, *[crossed][: len(crossed) > 1])
    }
    for columns, grouping in groupings.items():
        builder.add_grouping(grouping, modifies=len(columns) > 1 or columns in formula.modifiers)
    sizes = arm_sizes(people)
    allocation = sizes / sizes.sum(axis=1, keepdims=True)
    allocation -= allocation.mean(axis=0)
    if len(people.studies) > 1:
        builder.add_studies(people.studies, allocation)
    if people.clusters:
        builder.add_clusters(people.clusters)
    predictor = Predictor(
        people.arms,
        people.studies,
        {term.name: term for term in terms.values()},
        {grouping.name: grouping for grouping in groupings.values()},
        tuple(sorted(builder.blocks, key=lambda block: block.indexed)),
        tuple(builder.scales),
        allocation,
    )
    _require_size(predictor.width, len(patterns))
    return predictor


def _require_size(width: int, patterns: int) -> None:
    if width > MAX_COLUMNS:
        raise too_many_columns("The model", width)
    if width * patterns > MAX_DESIGN:
        raise BayesTransportError(
            f"The model has {width:,} coefficients on {patterns:,} distinct rows, past the limit "
            "of "
            f"{MAX_DESIGN:,} for their product. Use fewer terms, or round continuous covariates."
        )


def _study_counts(pooled: Pooled, pattern: Integers) -> Any:
    if len(pooled.people.studies) == 1:
        return None
    from scipy import sparse

    return sparse.csr_array((pooled.people.count, (pooled.people.study, pattern)))


def _exposure(sources: Sequence[Trial], pooled: Pooled, pattern: Integers) -> Any:
    if not any("exposure" in source.roles for source in sources):
        return None
    return np.bincount(pattern, pooled.people.count * pooled.people.exposure)


def _donors(
    sources: Sequence[Trial], diagram: "SelectionDiagram | None", reference: Reference
) -> Reference | None:
    if diagram is None:
        return None
    from bayestransport.graph.rules import helper_columns

    helpers = set(helper_columns(diagram, **_question(sources))) - set(reference.columns)
    if not helpers:
        return None
    categorical = [c.name for c in reference.covariates if c.levels is not None]
    categorical += [c for c in helpers if all(is_indicator(source, c) for source in sources)]
    donors, _ = summarize(
        pool(sources, sorted({*helpers, *reference.columns}), categorical, quiet=True)
    )
    # Levels keep the model's positions even where no complete row has them.
    own = {c.name: c for c in reference.covariates}
    levels = {
        n: donors.patterns[n].cat.set_categories(reference.patterns[n].cat.categories)
        for n, c in own.items()
        if c.levels
    }
    covariates = tuple(own.get(c.name, c) for c in donors.covariates)
    return replace(
        reference,
        covariates=covariates,
        patterns=donors.patterns.assign(**levels),
        counts=donors.counts,
    )


def _warn_of_idle(names: Sequence[str]) -> tuple[str, ...]:
    if not names:
        return ()
    return (
        warn(
            f"Nothing in this model takes the prior for {listing(names)}. "
            "Print the model to see its priors."
        ),
    )


def _digest(pooled: Pooled, pattern: Integers, reference: Reference) -> str:
    """A hash of the rows used, whatever their order."""
    people = pooled.people
    names = ("arm", "study", "cluster", "outcome", "count", "exposure", "event")
    rows = pd.DataFrame({"pattern": pattern} | {name: getattr(people, name) for name in names})
    total = pd.util.hash_pandas_object(rows, index=False).to_numpy().sum()
    return hashlib.sha256(f"{digest(reference.patterns)} {total}".encode()).hexdigest()[:16]
