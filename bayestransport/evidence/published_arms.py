"""Arms known from a paper, by their totals or reconstructed times."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayestransport.core.errors import BayesTransportError, require_choice
from bayestransport.evidence.participants import Participants, distinct
from bayestransport.evidence.published import (
    Published,
    blank_records,
    figures,
    labelled,
    summaries_by_row,
)
from bayestransport.evidence.source import control_first, find_roles, place_of, refuse_rows
from bayestransport.tables.labels import Label, levels_of
from bayestransport.tables.table import TableLike, open_table

# The arguments that make up an outcome, and the family that they imply.
_FORMS = {
    frozenset({"events", "n"}): "binomial",
    frozenset({"events", "n", "exposure"}): "poisson",
    frozenset({"mean", "sd", "n"}): None,
    frozenset({"mean", "se", "n"}): None,
    frozenset({"time", "event"}): "survival",
}


class PublishedArms(Published):
    """Arm-level results with covariate summaries, alone or beside a `Trial`'s rows.

    Their likelihood averages the individual model over the summaries; means are never plugged in.

    Parameters
    ----------
    data
        A row per arm of each study, or with `time` a row per reconstructed Kaplan-Meier patient.
    treatment, study
        Column names.
    control
        The comparator. A study may lack it, and beside other evidence so may the whole table.
    n, events, exposure, mean, sd, se, time, event
        Columns. Give `events` and `n` (and `exposure` for a count); `mean`, `n` and `sd` or `se`;
        or `time` and `event`.
    summaries
        As for `Target.from_summaries`, but any figure may be a column name. An `sd` of 0 makes a
        study-level covariate.
    outcome
        The outcome's name in diagrams and labels; by default that of its column.
    """

    def __init__(
        self,
        data: TableLike,
        *,
        treatment: str,
        control: Label | None = None,
        study: str | None = None,
        n: str | None = None,
        events: str | None = None,
        mean: str | None = None,
        sd: str | None = None,
        time: str | None = None,
        event: str | None = None,
        summaries: Mapping[str, Any] | None = None,
        name: str | None = None,
        se: str | None = None,
        exposure: str | None = None,
        outcome: str | None = None,
        better: str | None = None,
    ) -> None:
        super().__init__()
        require_choice("better", better, ("higher", "lower", None))
        table = open_table(data, argument="data")
        measures = {"n": n, "events": events, "mean": mean, "sd": sd, "se": se, "time": time}
        measures |= {"event": event, "exposure": exposure}
        if (form := frozenset(role for role, column in measures.items() if column)) not in _FORMS:
            raise BayesTransportError(
                f"PublishedArms was given {', '.join(sorted(form)) or 'no outcome'}. Give events= "
                "and n=; mean=, sd= and n=; or time= and event=."
            )
        typed = {"treatment": treatment, "study": study, **measures}
        self.roles = roles = find_roles(table.columns, typed, ["treatment"])
        self.name, self.family, self.better = (
            name or table.name or "published",
            _FORMS[form],
            better,
        )
        self.outcome = outcome or next(
            roles[role] for role in ("events", "mean", "time") if role in roles
        )
        self.treatment, self.is_named = roles["treatment"], name is not None
        frame = table.read(table.columns)
        arms = levels_of(frame[self.treatment])
        # Which arm is the control matters only if this is the model's first source.
        self.names_control = control is not None or set(arms) == {0, 1}
        arms = control_first(
            arms, control if self.names_control else next(iter(arms), None), self.treatment
        )
        rows = blank_records(frame, roles.get("study"), self.name, arms)
        rows = replace(rows, arm=labelled(frame[self.treatment], arms, "treatment"))
        by_row = summaries_by_row(summaries, frame)
        if self.family != "survival":
            self._keep(_totals(rows, frame, roles), by_row)
            return
        self.times, first = _times(rows, frame, roles, by_row)
        sizes = np.bincount(self.times.record).astype(float)
        means = {
            k: np.bincount(self.times.record, getattr(self.times, k)) / sizes
            for k in ("outcome", "event")
        }
        self._keep(replace(rows.take(first), count=sizes, **means), [by_row[row] for row in first])

    def __repr__(self) -> str:
        rows = self.participants
        return (
            f"PublishedArms({self.name!r}: {len(rows):,} arms of {len(self.studies):,} studies, "
            f"{rows.count.sum():,.0f} people)"
        )


def _totals(rows: Participants, frame: pd.DataFrame, roles: Mapping[str, str]) -> Participants:
    n = figures(frame, roles, "n", rows, positive=True)
    rows = replace(rows, count=n)
    if "mean" in roles:
        spread = figures(frame, roles, "se" if "se" in roles else "sd", rows, positive=True)
        se = spread if "se" in roles else spread / np.sqrt(n)
        return _one_per_arm(
            replace(rows, outcome=figures(frame, roles, "mean", rows), se=se), roles
        )
    events, what = figures(frame, roles, "events", rows), f"events={roles['events']!r}"
    rule = "a whole number of events, 0 or more, and not a percentage or a proportion"
    refuse_rows((events < 0) | (np.abs(events - events.round()) > 1e-6), rows, what, events, rule)
    if "exposure" in roles:
        rows = replace(rows, exposure=figures(frame, roles, "exposure", rows, positive=True) / n)
    else:
        refuse_rows(
            events > n, rows, what, events, f"at most n={roles['n']!r}: check which column is which"
        )
    return _one_per_arm(replace(rows, outcome=events / n), roles)


def _one_per_arm(rows: Participants, roles: Mapping[str, str]) -> Participants:
    """Refuse many studies that were not told apart. Within a named study, rows may be subgroups."""
    group, first = distinct(rows.arm)
    if "study" not in roles and len(first) < len(rows):
        again = int(np.argmax(first[group] != np.arange(len(rows))))
        raise BayesTransportError(
            f"Arm {rows.arms[rows.arm[again]]!r} is in {place_of(rows, again)} and in another row. "
            "Name the column that tells the studies apart in study=; rows of one study must be "
            "different people."
        )
    return rows


def _times(
    rows: Participants,
    frame: pd.DataFrame,
    roles: Mapping[str, str],
    summaries: list[dict[str, Any]],
) -> tuple[Participants, np.ndarray]:
    """Reconstructed patients, numbered by record, and one patient of each record."""
    time, event = figures(frame, roles, "time", rows), figures(frame, roles, "event", rows)
    refuse_rows(time < 0, rows, f"time={roles['time']!r}", time, "0 or more")
    refuse_rows(
        ~np.isin(event, (0, 1)),
        rows,
        f"event={roles['event']!r}",
        event,
        "1 for an event or 0 for censoring",
    )
    record, first = distinct(
        rows.study, rows.arm, np.array([repr(summary) for summary in summaries])
    )
    return replace(rows, outcome=time, event=event, record=record), first
