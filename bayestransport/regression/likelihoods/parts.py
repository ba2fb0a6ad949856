"""What the model takes from the pooled outcomes, whichever kinds of evidence they come from."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats
from bayestransport.evidence.participants import Participants
from bayestransport.evidence.published_arms import PublishedArms
from bayestransport.evidence.published_effects import PublishedEffects
from bayestransport.outcomes.base import Family
from bayestransport.regression.description import Description
from bayestransport.regression.likelihoods import published, survival
from bayestransport.regression.likelihoods.event_times import hazards_look_proportional
from bayestransport.regression.likelihoods.hazard import Timeline
from bayestransport.regression.likelihoods.rows import Likelihood, collapsed_rows
from bayestransport.regression.priors.defaults import Yardstick, signature_of
from bayestransport.regression.sources.pooling import Pooled
from bayestransport.tables.table import digest


def measure_yardstick(pooled: Pooled, family: str, link: str) -> Yardstick:
    if len(pooled.measured):
        return Yardstick.measure(pooled.measured, link, is_survival=family == "survival")
    sd = np.mean([source.outcome_sd for source, _ in pooled.published(PublishedEffects)])
    largest = np.abs(pooled.people.outcome).max()
    total = float(np.hypot(sd, largest))
    return Yardstick(link, 0.0, float(sd), total, signature=signature_of(100 * largest / sd))


def learn_timeline(pooled: Pooled, proportional: bool | None) -> tuple[Timeline, bool]:
    """The intervals, and whether hazards are proportional: as stated, or else as the data say."""
    parts = [pooled.participants]
    parts += [
        survival.reconstructed(p, source.times) for source, p in pooled.published(PublishedArms)
    ]
    columns = zip(
        *((part.outcome, part.event * part.count, part.arm) for part in parts), strict=True
    )
    time, events, arm = map(np.concatenate, columns)
    timeline = Timeline.learn(time, events, arm, len(pooled.people.arms))
    return timeline, hazards_look_proportional(
        parts, timeline
    ) if proportional is None else proportional


def likelihood_parts(
    people: Participants, pooled: Pooled, description: Description
) -> Iterator[Likelihood]:
    """One part for the trials' own rows, collapsed, and one for each published table."""
    predictor, link, timeline = description.predictor, description.link, description.timeline
    pattern = pooled.own_pattern
    if len(people) and timeline is not None:
        yield survival.survival_rows(people, pattern, predictor, timeline)
    elif len(people):
        sd = description.yardstick.within_sd
        yield collapsed_rows(people, pattern, predictor, description.family, link, sd)
    for arms, points in pooled.published(PublishedArms):
        if timeline is not None:
            yield survival.survival_mixture(points, arms.times, predictor, timeline)
        else:
            yield published.arm_totals(points, arms.family, predictor, link)
    for effects, points in pooled.published(PublishedEffects):
        yield published.contrasts(points, effects, predictor, link)


def rarer_outcomes(pooled: Pooled, family: Family) -> Floats:
    """By arm, the fewer of its events and non-events. Infinite where neither is counted."""
    people, arms = pooled.measured, len(pooled.people.arms)
    if not family.discrete and family.name != "survival":
        return np.full(arms, np.inf)
    each = people.outcome if family.discrete else people.event
    size, events = (np.bincount(people.arm, people.count * v, arms) for v in (1, each))
    rarer = np.minimum(events, size - events) if family.name == "binomial" else events
    return np.where(size > 0, rarer, np.inf)


def digest_rows(pooled: Pooled) -> str:
    """A hash of the rows used, whatever their order."""
    names = ("arm", "study", "cluster", "outcome", "count", "exposure", "event", "se")
    tables = [{"pattern": pooled.pattern} | {name: getattr(pooled.people, name) for name in names}]
    for times in (source.times for source in pooled.sources if hasattr(source, "times")):
        tables.append({name: getattr(times, name) for name in names})
    hashes = (pd.util.hash_pandas_object(pd.DataFrame(table), index=False) for table in tables)
    totals = [int(rows.to_numpy().sum()) for rows in hashes]
    return hashlib.sha256(f"{digest(pooled.reference.patterns)} {totals}".encode()).hexdigest()[:16]
