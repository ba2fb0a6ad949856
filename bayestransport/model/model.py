"""The model: evidence, terms and priors, put together and checked."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayestransport.arrays import Floats
from bayestransport.data.columns import find_column
from bayestransport.data.participants import Participants
from bayestransport.data.published_arms import PublishedArms
from bayestransport.data.published_effects import PublishedEffects
from bayestransport.data.reference import Label
from bayestransport.data.source import Source
from bayestransport.data.tables import digest
from bayestransport.errors import BayesTransportError, listing, warn
from bayestransport.families import find_family
from bayestransport.model import published, survival
from bayestransport.model.blocks import BlockBuilder
from bayestransport.model.defaults import Yardstick
from bayestransport.model.description import Description
from bayestransport.model.domains import judge_domains, sharing_sources
from bayestransport.model.formula import as_names
from bayestransport.model.hazard import Timeline
from bayestransport.model.likelihood import Likelihood, collapsed_rows
from bayestransport.model.mediation import set_apart
from bayestransport.model.observed import observed_arms
from bayestransport.model.pooling import Pooled
from bayestransport.model.printing import describe, describe_html, prior_table
from bayestransport.model.priors import Priors
from bayestransport.model.selection import Question, choose_formula, fill_in_donors, pool_for
from bayestransport.model.sharing import sharing_rows, sharing_table
from bayestransport.model.sources import (
    Evidence,
    arm_classes,
    arm_sizes,
    as_sources,
    choose_family,
    has_only_effects,
    leading,
    require_connected,
)
from bayestransport.model.structure import build_predictor
from bayestransport.threads import one_blas_thread

if TYPE_CHECKING:
    from bayestransport.graph.diagram import SelectionDiagram


class Model:
    """A hierarchical outcome model. Building one checks everything and samples nothing.

    Parameters
    ----------
    evidence
        A `Trial`, `PublishedArms` or `PublishedEffects`, or a list of them. The first control
        named is the model's.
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
    proportional
        For a time to an event: False gives each arm's hazard a shape of its own.
    mediators
        Columns measured after treatment, such as attendance, whose distribution by arm the target
        will give as `Adherence`. The diagram must license that.
    domains
        Each source's or study's own selection nodes. The outcomes of one that does not share
        their mechanism with the target are left out.
    """

    @one_blas_thread()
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
        proportional: bool = True,
        mediators: str | Iterable[str] = (),
        domains: Mapping[Label, Iterable[str]] | None = None,
    ) -> None:
        self.evidence = as_sources(evidence)
        if not isinstance(priors, Priors | None):
            raise BayesTransportError(
                f"priors={priors!r} is not a Priors. Give Priors(effect=..., ...)."
            )
        named = {"modifiers": modifiers, "prognostic": prognostic, "subgroups": subgroups}
        terms = {argument: as_names(value, argument) for argument, value in named.items()}
        question = Question.of(self.evidence, diagram)
        mediators = [
            find_column(question.measured, n, argument="mediators")
            for n in as_names(mediators, "mediators")
        ]
        formula, chosen = choose_formula(self.evidence, question, terms, mediators)
        verdicts = judge_domains(self.evidence, question, formula.columns, domains)
        self._sources, left_out = sharing_sources(self.evidence, verdicts)
        sources = self._sources
        family, link_name = choose_family(sources, link)
        formula, self._pooled = pool_for(sources, formula, chosen, mediators)
        pooled, people = self._pooled, self._pooled.people
        baseline, mediation = set_apart(pooled, mediators, question)
        donors, donor_counts = fill_in_donors(self.evidence, question, baseline.reference, verdicts)
        self._require_coherent(family, link_name, proportional)

        classes = arm_classes(same_modifiers, people.arms)
        yardstick = self._yardstick(family, link_name)
        timeline = self._timeline() if family == "survival" else None
        builder = BlockBuilder(
            priors or Priors(), yardstick, people.arms, classes, not has_only_effects(sources)
        )
        predictor = build_predictor(builder, formula, pooled, timeline, proportional)
        published.require_informed(people, self._is_effect, predictor, classes)
        nuisances = (
            find_family(family).nuisances(yardstick.within_sd) if len(self.participants) else ()
        )
        groups = [
            [a for a, c in zip(people.arms, classes, strict=True) if c == k] for k in set(classes)
        ]
        self.description = Description(
            name=", ".join(source.name for source in sources),
            outcome=question.outcome,
            treatment=question.treatment,
            better=next((source.better for source in sources if source.better), None),
            family_name=family,
            yardstick=yardstick,
            predictor=predictor,
            nuisances=tuple(map(builder.resolve, nuisances)),
            arguments={
                **terms,
                "diagram": None if question.diagram is None else question.diagram.to_dict(),
                "same_modifiers": [group for group in groups if len(group) > 1],
                "link": link,
                "priors": builder.priors,
                "proportional": proportional,
                "mediators": mediators,
                "domains": {domain.study: domain.selection for domain in verdicts},
            },
            reference=baseline.reference,
            study_counts=_study_counts(baseline),
            exposure=_exposure(sources, baseline),
            donors=donors,
            donor_counts=donor_counts,
            mediation=mediation,
            domains=verdicts,
            measured=question.measured,
            dropped=pooled.dropped,
            warnings=(*left_out, *pooled.warnings, *_warn_of_idle(builder.idle_priors())),
            digest=_digest(sources, pooled),
            roles=leading(sources).roles,
            timeline=timeline,
            only_scale=getattr(sources[0], "scale", "").removeprefix("log_")
            if has_only_effects(sources)
            else None,
        )

    @classmethod
    def rebuild(cls, description: Description, evidence: Evidence, **changes: Any) -> "Model":
        """The described model on `evidence`, with some arguments changed."""
        diagram = description.diagram if description.has_diagram else None
        arguments: dict[str, Any] = description.arguments | {"diagram": diagram} | changes
        studies = {study for source in as_sources(evidence) for study in source.studies}
        arguments["domains"] = {
            s: nodes for s, nodes in arguments["domains"].items() if s in studies
        }
        return cls(evidence, **arguments)

    def _require_coherent(self, family: str, link: str, proportional: bool) -> None:
        people = self._pooled.people
        require_connected(arm_sizes(people), people.arms)
        if not proportional and (family != "survival" or len(people.arms) == 1):
            raise BayesTransportError(
                "proportional=False is about the hazards of two or more arms. "
                "Give the evidence event=, or leave it out."
            )
        if people.clusters and (people.record >= 0).any() and link != "identity":
            raise BayesTransportError(
                f"Published figures average over clusters, so under a {link} link they cannot be "
                "joined with a "
                "Trial that has cluster=. Leave out one or the other."
            )

    def _published(self) -> Iterator[tuple[Any, Participants]]:
        """Each published source with its points."""
        for position, source in enumerate(self._sources):
            if isinstance(source, PublishedArms | PublishedEffects):
                yield source, self._pooled.people.take(self._pooled.source == position)

    @cached_property
    def _is_effect(self) -> np.ndarray:
        return np.array([isinstance(s, PublishedEffects) for s in self._sources])[
            self._pooled.source
        ]

    @cached_property
    def _measured(self) -> Participants:
        """The rows and points that have outcomes of their own, and not only effects."""
        return (
            self._pooled.people.take(~self._is_effect)
            if self._is_effect.any()
            else self._pooled.people
        )

    def _yardstick(self, family: str, link: str) -> Yardstick:
        if len(self._measured):
            return Yardstick.measure(self._measured, link, is_survival=family == "survival")
        sd = float(np.mean([source.outcome_sd for source, _ in self._published()]))
        return Yardstick(
            link, 0.0, sd, float(np.hypot(sd, np.abs(self._pooled.people.outcome).max()))
        )

    def _timeline(self) -> Timeline:
        parts = [self.participants]
        parts += [
            survival.reconstructed(p, s.times)
            for s, p in self._published()
            if isinstance(s, PublishedArms)
        ]
        time, events, arm = zip(
            *((p.outcome, p.event * p.count, p.arm) for p in parts), strict=True
        )
        return Timeline.learn(
            np.concatenate(time), np.concatenate(events), np.concatenate(arm), len(parts[0].arms)
        )

    @cached_property
    def likelihoods(self) -> tuple[Likelihood, ...]:
        """The parts of the likelihood, collapsed."""
        d, people = self.description, self.participants
        pattern = self._pooled.pattern[self._pooled.people.record < 0]
        parts: list[Likelihood] = []
        if len(people) and d.timeline is not None:
            parts.append(survival.survival_rows(people, pattern, d.predictor, d.timeline))
        elif len(people):
            parts.append(
                collapsed_rows(
                    people, pattern, d.predictor, d.family, d.link, d.yardstick.within_sd
                )
            )
        for source, points in self._published():
            if isinstance(source, PublishedEffects):
                parts.append(published.contrasts(points, source, d.predictor, d.link))
            elif d.timeline is not None:
                parts.append(
                    survival.survival_mixture(points, source.times, d.predictor, d.timeline)
                )
            else:
                parts.append(published.arm_totals(points, source.family, d.predictor, d.link))
        return tuple(parts)

    @property
    def rarer_outcomes(self) -> Floats:
        """By arm, the events or the people without one, whichever are fewer. Else infinity."""
        people, family = self._measured, self.description.family
        arms = len(people.arms)
        if not family.discrete and family.name != "survival":
            return np.full(arms, np.inf)
        size = np.bincount(people.arm, people.count, arms)
        events = np.bincount(
            people.arm, people.count * (people.outcome if family.discrete else people.event), arms
        )
        rarer = np.minimum(events, size - events) if family.name == "binomial" else events
        return np.where(size > 0, rarer, np.inf)

    @cached_property
    def participants(self) -> Participants:
        """The trials' complete rows, with their covariates conformed."""
        people = self._pooled.people
        return people if (people.record < 0).all() else people.take(people.record < 0)

    def observed_arms(self) -> pd.DataFrame:
        """Each study's arms as observed: `n`, `mean` and `se`. Published effects have none."""
        if not len(self._measured):
            return pd.DataFrame({"study": [], "arm": [], "n": [], "mean": [], "se": []}).set_index(
                ["study", "arm"]
            )
        return observed_arms(self._measured, self.description.family)

    @property
    def diagram(self) -> "SelectionDiagram":
        """The diagram given, or the one that the terms imply."""
        return self.description.diagram

    @property
    def sharing(self) -> pd.DataFrame:
        """For each part of the model: shared or specific, learned from what, and
        what decides it."""
        return sharing_table(sharing_rows(self.description))

    @property
    def priors(self) -> pd.DataFrame:
        """Every prior as resolved, in the user's units."""
        return prior_table(self.description)

    def __repr__(self) -> str:
        return describe(self.description)

    def _repr_html_(self) -> str:
        return describe_html(self.description)


def _study_counts(pooled: Pooled) -> Any:
    if len(pooled.people.studies) == 1:
        return None
    from scipy import sparse

    return sparse.csr_array((pooled.people.count, (pooled.people.study, pooled.pattern)))


def _exposure(sources: Sequence[Source], pooled: Pooled) -> Any:
    if not any("exposure" in source.roles for source in sources):
        return None
    return np.bincount(pooled.pattern, pooled.people.count * pooled.people.exposure)


def _warn_of_idle(names: Sequence[str]) -> tuple[str, ...]:
    message = (
        f"Nothing in this model takes the prior for {listing(names)}. "
        "Print the model to see its priors."
    )
    return (warn(message),) if names else ()


def _digest(sources: Sequence[Source], pooled: Pooled) -> str:
    """A hash of the rows used, whatever their order."""
    names = ("arm", "study", "cluster", "outcome", "count", "exposure", "event", "se")
    tables = [{"pattern": pooled.pattern} | {name: getattr(pooled.people, name) for name in names}]
    for times in (source.times for source in sources if hasattr(source, "times")):
        tables.append({name: getattr(times, name) for name in names})
    totals = [
        int(pd.util.hash_pandas_object(pd.DataFrame(t), index=False).to_numpy().sum())
        for t in tables
    ]
    return hashlib.sha256(f"{digest(pooled.reference.patterns)} {totals}".encode()).hexdigest()[:16]
