"""Slips in published arms that show only beside the other evidence, or in the model's terms."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, warn
from bayestransport.evidence.published import last_digit
from bayestransport.evidence.published_arms import PublishedArms
from bayestransport.evidence.source import Source, place_of
from bayestransport.evidence.trial import Trial
from bayestransport.outcomes import find_outcome
from bayestransport.tables.columns import match_column

# Real SDs of one outcome differ between studies, but seldom threefold.
_SD_RATIO = 3
# No treatment moves a mean by this many SDs of its patients.
_LARGEST_EFFECT = 5


def check_published_arms(sources: Sequence[Source], columns: Sequence[str]) -> list[str]:
    """Refuse what cannot be meant, and return the warnings for what is only suspicious."""
    tables = [source for source in sources if isinstance(source, PublishedArms)]
    for table in tables:
        for key in table.summaries[0]:
            if match_column(columns, key):
                _refuse_own_outcome(table, key)
    means = [table for table in tables if table.family is None]
    if not means:
        return []
    sds = [table.participants.se * np.sqrt(table.participants.count) for table in means]
    own = [s.participants for s in sources if isinstance(s, Trial)]
    for rows in own:
        sds.append(pd.Series(rows.outcome).groupby([rows.study, rows.arm]).std().to_numpy())
    known = np.concatenate(sds)
    return [warn(text) for table in means for text in _swapped_spreads(table, known[known > 0])]


def _swapped_spreads(table: PublishedArms, known: Floats) -> Iterator[str]:
    """A standard error in the column of SDs, or the reverse: out by the root of n."""
    rows = table.participants
    root = np.sqrt(rows.count)
    sd = rows.se * root
    if "sd" in table.roles:
        role, typed, meant = "sd", sd, "a standard error, multiply it"
        gap = np.quantile(known, 0.75, method="higher") / sd
    elif "se" in table.roles:
        role, typed, meant = "se", rows.se, "an SD, divide it"
        gap = sd / np.quantile(known, 0.25, method="lower")
    else:
        return
    odd = (gap > _SD_RATIO) & (gap > root / 2)
    reason = "out of line with the other arms by about the root of n"
    if role == "sd" and not odd.any():
        by_study = pd.Series(rows.outcome).groupby(rows.study)
        apart = (by_study.transform("max") - by_study.transform("min")).to_numpy()
        odd = (apart > _LARGEST_EFFECT * sd) & (apart < _LARGEST_EFFECT * sd * root)
        reason = f"so small that its study's arms lie over {_LARGEST_EFFECT} SDs apart"
    for study in np.unique(rows.study[odd])[:5]:
        row = int(np.argmax(odd & (rows.study == study)))
        yield (
            f"{role}={table.roles[role]!r} is {typed[row]:g} in {place_of(rows, row)}, which is "
            f"{reason}. If the paper gives {meant} by the root of n."
        )


def _refuse_own_outcome(table: PublishedArms, key: str) -> None:
    """Refuse a covariate that is an arm's observed outcome, whose error it then shares."""
    rows = table.participants
    stated = [table.summaries[record][key] for record in rows.record]
    stated = [value.get("mean") if isinstance(value, Mapping) else value for value in stated]
    values = np.array([v if isinstance(v, int | float) else np.nan for v in stated], dtype=float)
    response = find_outcome(table.family or "gaussian")
    events, base = (rows.count * each for each in response.totals(rows))
    totals = [np.bincount(rows.study, column)[rows.study] for column in (events, base)]
    candidates = [(np.ones(len(rows), dtype=bool), *totals)]
    candidates += [(rows.arm == arm, events, base) for arm in range(len(rows.arms))]
    for chosen, top, bottom in candidates:
        studies = np.unique(rows.study[chosen])
        if len(studies) < max(2, len(rows.studies) / 2):
            continue
        if any(_copies(values[chosen], form) for form in _forms(top[chosen], bottom[chosen])):
            row = int(np.argmax(chosen & np.isfinite(values)))
            raise BayesTransportError(
                f"summaries[{key!r}] repeats the outcome observed in the same people, as in "
                f"{place_of(rows, row)}. A control arm that did badly by chance then seems to gain "
                "most, so regression to the mean passes for effect modification. Leave it out of "
                "the terms, and give Model(baseline_risk=True) to use each study's true baseline."
            )


def _forms(events: Floats, base: Floats) -> list[Floats]:
    """The ways in which an observed risk, rate or mean is written down, less any constant."""
    forms = [events / base, 100 * events / base, 1000 * events / base, -events / base]
    with np.errstate(divide="ignore", invalid="ignore"):
        for added in (0, 0.5, 0.5 * (events == 0)):
            forms.append(np.log((events + added) / (base + 2 * added)))
            forms.append(np.log((events + added) / (base - events + added)))
    return forms


def _copies(values: Floats, observed: Floats) -> bool:
    """Whether the values are the observed ones, rounded and perhaps centred, beyond coincidence."""
    usable = np.isfinite(values) & np.isfinite(observed)
    values, gap = values[usable], (values - observed)[usable]
    if (count := len(np.unique(values))) < 2:
        return False
    unit = max(last_digit(values).min(), 1e-6 * np.ptp(values))
    if np.ptp(gap) > 1.001 * unit:
        return False
    matches = count if np.abs(gap).max() <= 0.501 * unit else count - 1
    return bool(matches > 1 and matches * np.log(unit / np.ptp(values)) < np.log(1e-3))
