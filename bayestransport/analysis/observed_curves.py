"""The trial's own curves, with no model, coarse enough to publish."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayestransport.analysis.weighting.observed_means import allocation_weights
from bayestransport.core.arrays import Floats
from bayestransport.core.disclosure import FEWEST_PEOPLE
from bayestransport.core.errors import BayesTransportError
from bayestransport.effects.estimand import Estimand
from bayestransport.effects.quantities.hazards import survival_of
from bayestransport.outcomes.survival.events import at_risk
from bayestransport.outcomes.survival.pseudo_values import AalenJohansen
from bayestransport.regression.fitting import require_model
from bayestransport.regression.sources.combining import arm_sizes
from bayestransport.tables.participants import Participants

_MOST_TIMES = 30


def kaplan_meier(estimand: Estimand, end: float, *, incidence: bool) -> pd.DataFrame:
    """Each arm's Kaplan-Meier curve, or its Aalen-Johansen incidence, at evenly spaced times.

    A time is left out unless ten events have happened since the last, and ten people remain.
    """
    description = estimand.description
    people = require_model(estimand.fit, None, "The Kaplan-Meier curve").participants
    if not (arm_sizes(people) > 0).all():
        raise BayesTransportError(
            "Kaplan-Meier curves are of the same people as the model's only where every study "
            "has its own rows in every arm."
        )
    timeline, weights = survival_of(description).timeline, allocation_weights(people, [0])
    times = np.linspace(timeline.origin, min(end, timeline.follow_up.max()), _MOST_TIMES + 1)[1:]
    rows = []
    for position, arm in enumerate(estimand.arms):
        own = people.take(is_own := people.arm == position)
        weighted = replace(own, count=own.count * weights[is_own])
        curve = AalenJohansen(weighted, np.inf).read_at(times, incidence=incidence)
        rows += [(arm, times[k], curve[k]) for k in _publishable(own, times, incidence)]
    return pd.DataFrame(rows, columns=["arm", "time", "estimate"])


def _publishable(people: Participants, times: Floats, incidence: bool) -> list[int]:
    counted = people.sampled * (people.event == 1 if incidence else people.event > 0)
    events = np.bincount(np.searchsorted(times, people.outcome), counted, len(times)).cumsum()
    remaining, kept, shown = at_risk(replace(people, count=people.sampled), times), [], 0.0
    for k in range(len(times)):
        if min(events[k] - shown, remaining[k]) > FEWEST_PEOPLE - 0.5:
            kept.append(k)
            shown = events[k]
    return kept
