"""Several sources of evidence as one table, under common labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayestransport.arrays import Floats, Integers
from bayestransport.data.columns import conform, describe_covariate, find_column
from bayestransport.data.labels import UNSEEN, encode, find_label
from bayestransport.data.participants import Participants, distinct
from bayestransport.data.reference import Covariate, Label, Reference
from bayestransport.data.trial import Trial, drop_blanks
from bayestransport.errors import BayesTransportError, listing

type Evidence = Trial | Sequence[Trial]


def as_sources(evidence: Evidence) -> tuple[Trial, ...]:
    """The sources, which must describe one kind of outcome."""
    sources = tuple(evidence) if isinstance(evidence, list | tuple) else (evidence,)
    if not sources or not all(isinstance(source, Trial) for source in sources):
        raise BayesTransportError(
            f"evidence must be a Trial or a list of them, not {type(evidence).__name__}. "
            "Wrap a table as Trial(data, outcome=..., treatment=...)."
        )
    for what in ("family", "better"):
        if len(values := {getattr(source, what) for source in sources} - {None}) > 1:
            raise BayesTransportError(
                f"The sources disagree on {what}=: {listing(sorted(values))}. "
                "Give them all the same."
            )
    if len({source.treatment is None for source in sources}) > 1:
        raise BayesTransportError("Only some sources have a treatment. Give one to all or to none.")
    return sources


@dataclass(frozen=True, eq=False)
class Pooled:
    """All sources' complete rows, with the model's columns conformed."""

    people: Participants
    covariates: tuple[Covariate, ...]
    dropped: dict[str, int]
    warnings: tuple[str, ...]


def pool(
    sources: Sequence[Trial],
    columns: Sequence[str],
    categorical: Iterable[str],
    *,
    quiet: bool = False,
) -> Pooled:
    """Join the sources and drop rows with blanks in `columns`; `quiet` does so
    without a warning."""
    frames = [_columns_of(source, columns) for source in sources]
    joined = pd.concat(frames, ignore_index=True) if len(frames) > 1 else frames[0]
    covariates = [describe_covariate(joined[c], categorical=c in set(categorical)) for c in columns]
    parts, dropped, warnings = [], dict[str, int](), list[str]()
    for source, frame in zip(sources, frames, strict=True):
        frame = conform(frame, covariates, argument=source.name) if columns else frame
        rows = replace(source.participants, covariates=frame)
        if quiet:
            parts.append(rows.take(frame.notna().all(axis=1).to_numpy()))
            continue
        blanks = {column: frame[column].isna().to_numpy() for column in columns}
        rows, lost, raised = drop_blanks(rows, blanks, source.missing, source.name)
        for arm, n in (*source.dropped.items(), *lost.items()):
            dropped[arm] = dropped.get(arm, 0) + n
        parts.append(rows)
        warnings += [*source.warnings, *raised]
    people = _without_unused_labels(_stacked(parts))
    used = {
        c: people.covariates[c].cat.remove_unused_categories()
        for c in columns
        if _is_factor(people, c)
    }
    people = replace(people, covariates=people.covariates.assign(**used))
    covariates = [
        replace(c, levels=tuple(used[c.name].cat.categories.tolist())) if c.name in used else c
        for c in covariates
    ]
    return Pooled(people, tuple(covariates), dropped, tuple(warnings))


def _is_factor(people: Participants, column: str) -> bool:
    return isinstance(people.covariates[column].dtype, pd.CategoricalDtype)


def _columns_of(source: Trial, columns: Sequence[str]) -> pd.DataFrame:
    argument = f"a term, in {source.name!r},"
    found = [find_column(source.columns, column, argument=argument) for column in columns]
    return source.data[found].set_axis(list(columns), axis=1)


def _stacked(parts: Sequence[Participants]) -> Participants:
    if len(parts) == 1:
        return parts[0]
    arms: list[Label] = []
    studies: list[Label] = []
    clusters: list[Label] = []
    relabelled = []
    for position, part in enumerate(parts):
        known = encode(pd.Series(part.arms, dtype=object), tuple(arms))
        arms += [arm for arm, code in zip(part.arms, known, strict=True) if code == UNSEEN]
        relabelled.append(
            replace(
                part,
                arm=encode(pd.Series(part.arms, dtype=object), tuple(arms))[part.arm],
                study=part.study + len(studies),
                cluster=part.cluster + len(clusters) if part.clusters else np.full(len(part), -1),
            )
        )
        studies += [s if s not in studies else f"{s} ({position + 1})" for s in part.studies]
        clusters += [f"{position + 1}: {label}" for label in part.clusters]
    names = ("row", "arm", "study", "cluster", "outcome", "count", "exposure", "event")
    arrays: dict[str, Any] = {
        n: np.concatenate([getattr(part, n) for part in relabelled]) for n in names
    }
    frame = pd.concat([part.covariates for part in parts], ignore_index=True)
    return Participants(
        frame, **arrays, arms=tuple(arms), studies=tuple(studies), clusters=tuple(clusters)
    )


def _without_unused_labels(people: Participants) -> Participants:
    study, first = distinct(people.study)
    people = replace(
        people, study=study, studies=tuple(people.studies[s] for s in people.study[first])
    )
    return people


def arm_sizes(people: Participants) -> Floats:
    """People by study and arm."""
    shape = len(people.studies), len(people.arms)
    return np.bincount(people.study * shape[1] + people.arm, people.count, np.prod(shape)).reshape(
        shape
    )


def require_connected(sizes: Floats, arms: Sequence[Label]) -> None:
    """Refuse arms that no chain of within-study comparisons links to the control."""
    present = sizes > 0
    reached = np.arange(len(arms)) == 0
    for _ in arms:
        reached |= present[present[:, reached].any(axis=1)].any(axis=0)
    if not reached.all():
        apart = [arm for arm, linked in zip(arms, reached, strict=True) if not linked]
        raise BayesTransportError(
            "The evidence is disconnected: no study, or chain of studies, compares "
            f"{listing(apart)} "
            f"with {arms[0]!r}. Add a study that links them, check the arms' spelling and blanks, "
            "or, if whole sites were randomized, name the site in cluster= and not in study=."
        )


def arm_classes(groups: Any, arms: tuple[Label, ...]) -> list[int]:
    """Number the classes of arms that share modifiers, with the control's first."""
    groups = list(groups.values() if isinstance(groups, Mapping) else groups)
    if not all(isinstance(group, list | tuple | set | frozenset) for group in groups):
        groups = [groups]
    leader, seen = list(range(len(arms))), set[int]()
    for group in groups:
        members = {find_label(arm, arms, argument="same_modifiers") for arm in group}
        if members & seen:
            twice = listing(arms[member] for member in sorted(members & seen))
            raise BayesTransportError(
                f"same_modifiers= puts {twice} in two groups. Give each arm one."
            )
        seen |= members
        for member in members:
            leader[member] = min(members)
    return [sorted(set(leader)).index(first) for first in leader]


def summarize(pooled: Pooled) -> tuple[Reference, Integers]:
    """The distinct covariate patterns with their counts by arm, and each row's pattern."""
    people, frame = pooled.people, pooled.people.covariates
    keys = [frame[c].cat.codes if _is_factor(people, c) else frame[c] for c in frame]
    pattern, first = distinct(np.zeros(len(people), dtype=int), *(key.to_numpy() for key in keys))
    arms = len(people.arms)
    counts = np.bincount(pattern * arms + people.arm, people.count, len(first) * arms)
    patterns = frame.iloc[first].reset_index(drop=True)
    return Reference(pooled.covariates, patterns, counts.reshape(-1, arms), people.arms), pattern
