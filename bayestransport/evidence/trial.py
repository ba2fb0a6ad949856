"""A trial's own rows."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.errors import BayesTransportError, listing, require_choice, warn
from bayestransport.evidence.family_choice import declared_outcome, evident_family
from bayestransport.evidence.participants import Participants, distinct
from bayestransport.evidence.received import with_takers
from bayestransport.evidence.sampling_weights import require_unclustered
from bayestransport.evidence.slips import check_roles
from bayestransport.evidence.source import Source, control_first, find_roles, refuse_rows
from bayestransport.evidence.stacked import numbered, unstacked
from bayestransport.evidence.visits import Visits, require_visit_roles
from bayestransport.outcomes import all_outcomes, find_outcome
from bayestransport.outcomes.outcome import Outcome
from bayestransport.tables.codes import MissingCodes, with_blanks
from bayestransport.tables.columns import find_column, numbers
from bayestransport.tables.labels import (
    BLANK,
    Label,
    encode,
    find_label,
    label_codes,
    levels_of,
    match_label,
)
from bayestransport.tables.table import TableLike, open_table

# The one arm of a plain outcome, which has no treatment.
EVERYONE = "all"
# Roles that only say which rows belong together.
_LABELS = ("imputation", "person", "visit")


class Trial(Source):
    """Participants' rows from one trial, or from several sites or trials.

    Parameters
    ----------
    data
        A DataFrame or the path of a table.
    outcome, treatment
        Column names. `treatment=None` transports a plain outcome.
    control
        The comparator's label. It may be left out for 0/1 and booleans, or if another source names
        it. A single-arm trial may name another source's arm.
    family
        The outcome's distribution. It may be left out for a 0/1 outcome, with `event`,
        `levels` or `bounds`, or for a continuous outcome that does not crowd against zero.
    study
        The site or trial within which people were randomized.
    cluster
        A group, nested in study, whose members' outcomes are alike, such as a class.
    exposure
        The time or size over which a count was made, or a two-part amount arose.
    event
        1 where `outcome` is the time of the event and 0 where it is the time of censoring.
    cause, censored
        Where `event` has other values: the one of interest, and the one for censoring unless that
        is 0. Any other is a competing event.
    entry
        The time at which each came under observation, on the same clock as `outcome`.
    levels
        An ordered outcome's levels, lowest first. Two make a yes-or-no outcome, of which the second
        is the event.
    bounds
        For `family="beta"`, the least and the greatest possible score. By default 0 and 1.
    count
        How many people a row stands for.
    weights
        Sampling weights, in any units: how many of the source's population each person represents.
        They are never read as frequencies. Rows with a weight of 0 are left out.
    better
        "higher" or "lower". It is never guessed.
    missing
        "impute" keeps people with a blank covariate or outcome, taking blanks to be missing at
        random, and the posterior carries the doubt. "drop" leaves them out; "raise" refuses them.
        "reference" takes those who left for good to follow the control arm from then on.
    missing_codes
        By column, the values that mean a blank, as in ``{"age": [999]}``. An empty list confirms
        that a column's odd values are real.
    auxiliary
        Columns that help to impute blanks and are no part of the effect's model. They may have
        been measured after randomization, as an earlier reading of the outcome is.
    imputation
        The column that numbers imputations which were made elsewhere and stacked in `data`.
    person, visit
        For repeated measures, with a row for each visit: whose it is, and when it was. The model
        is of one visit, by default the last, and the others inform it about those who missed it.
    received
        The treatment actually taken: 1 or 0, or the label of an arm. Assignment is then an
        instrument for it, which gives the compliers' effect and the effect at another `uptake`.
    name
        What messages and reports call this source. By default its file's name, or "trial".
    observational
        True if treatment was not randomized, so that the terms must close the back doors too.

    Examples
    --------
    >>> import bayestransport as bt
    >>> rows = {"arm": ["usual", "new"] * 2, "stroke": [1, 1, 0, 0], "n": [30, 20, 70, 80]}
    >>> trial = bt.Trial(rows, outcome="stroke", treatment="arm", control="usual", count="n")
    >>> bt.Model(trial).observed_arms()["mean"].round(2).tolist()
    [0.3, 0.2]
    """

    def __init__(
        self,
        data: TableLike,
        *,
        outcome: str,
        treatment: str | None,
        control: Label | None = None,
        family: str | None = None,
        study: str | None = None,
        cluster: str | None = None,
        exposure: str | None = None,
        event: str | None = None,
        cause: Label | None = None,
        censored: Label | None = None,
        entry: str | None = None,
        levels: Sequence[Label] | None = None,
        bounds: Sequence[float] | None = None,
        count: str | None = None,
        weights: str | None = None,
        better: str | None = None,
        missing: str = "impute",
        missing_codes: MissingCodes | None = None,
        auxiliary: str | Sequence[str] = (),
        imputation: str | None = None,
        person: str | None = None,
        visit: str | None = None,
        received: str | None = None,
        name: str | None = None,
        observational: bool = False,
    ) -> None:
        require_choice("better", better, ("higher", "lower", None))
        require_choice("missing", missing, ("impute", "reference", "drop", "raise"))
        table = with_blanks(open_table(data, argument="data"), missing_codes)
        typed = {"outcome": outcome, "treatment": treatment, "study": study, "cluster": cluster}
        typed |= {
            "exposure": exposure,
            "event": event,
            "entry": entry,
            "count": count,
            "weights": weights,
            "imputation": imputation,
            "person": person,
            "visit": visit,
        }
        others = {"auxiliary": auxiliary or None, "received": received}
        require_visit_roles((k for k, v in (typed | others).items() if v is not None), missing)
        self.roles = find_roles(table.columns, typed, ["outcome"])
        require_unclustered(self.roles)
        self.outcome, self.treatment = self.roles["outcome"], self.roles.get("treatment")
        self.better, self.missing, self.observational = better, missing, observational
        self.name, self.is_named = name or table.name or "trial", name is not None
        self.auxiliary = _auxiliary_columns(table.columns, auxiliary, self.roles, missing)
        self.columns = tuple(
            c for c in table.columns if c not in (*self.roles.values(), *self.auxiliary)
        )

        frame = table.read(table.columns)
        given: dict[str, Any] = dict(self.roles)
        options = {"cause": cause, "censored": censored, "levels": levels, "bounds": bounds}
        given |= {option: value for option, value in options.items() if value is not None}
        declared = declared_outcome(family, given, frame[self.outcome])
        read = {role: column for role, column in self.roles.items() if role not in _LABELS}
        rows, blanks = read_rows(frame, read, control, self.name, declared)
        if self.treatment is not None:
            self._name_control(_control_label(frame[self.treatment], rows.arms, control), rows.arms)
        self.warnings = check_roles(frame, rows, self.roles, self.name)
        self.received: tuple[str, ...] = ()
        if received is not None:
            self.received = (find_column(self.columns, received, argument="received"),)
        self.visits = None if visit is None else Visits.read(rows, self.roles)
        self.visit: Label | None = None
        if self.visits is None:
            self._settle(rows, blanks)
            rows = self._everyone
        else:
            self._any_visit = self.warnings + self.visits.warnings
            self._move_to(self.visits, len(self.visits.labels) - 1)
        self.response = _checked_outcome(declared, rows.take(~np.isnan(rows.outcome)), given)
        self.family = self.response.name

    def _settle(self, rows: Participants, blanks: dict[str, NDArray[np.bool_]]) -> None:
        """Keep the rows that can be used."""
        if self.missing in ("impute", "reference"):
            rows, blanks = _keeping_blank_outcomes(rows, blanks, self.roles)
        if "imputation" in self.roles:
            rows, few = numbered(rows, self.roles["imputation"])
            blanks = {column: blank[rows.row - 1] for column, blank in blanks.items()}
            self.warnings += few
        rows, self.dropped, lost = drop_blanks(rows, blanks, self.missing, self.name)
        self.warnings += lost
        rows = without_empty_rows(rows, self.roles)
        self._keep(with_takers(rows, *self.received) if self.received else rows)
        if self.treatment is not None:
            _require_arms(self.participants, self.roles["treatment"])

    def _move_to(self, visits: Visits, position: int) -> None:
        self.visit, self.warnings = visits.labels[position], self._any_visit
        try:
            self._settle(*visits.at(position))
            _require_varied(self.participants, self.outcome)
        except BayesTransportError as error:
            raise BayesTransportError(f"At {self.roles['visit']} {self.visit}, {error}") from None

    @property
    def visit_labels(self) -> tuple[Label, ...]:
        return () if self.visits is None else self.visits.labels

    def at_visit(self, visit: Label | None) -> Self:
        """The same people with another visit's outcome."""
        if visit is None or self.visits is None:
            return self
        position = find_label(visit, self.visit_labels, argument="visit")
        if self.visit_labels[position] == self.visit:
            return self
        moved = copy.copy(self)
        moved._move_to(self.visits, position)
        return moved

    def _keep(self, everyone: Participants) -> None:
        first = unstacked(everyone)[0]
        is_recorded = ~np.isnan(first.outcome)
        self._everyone = everyone
        self.participants = first if is_recorded.all() else first.take(is_recorded)

    @property
    def everyone(self) -> Participants:
        """`participants`, with those who have no outcome (NaN) and any further imputations."""
        return replace(self._everyone, arms=self.arms, studies=self.studies)

    @property
    def data(self) -> pd.DataFrame:
        """The rows that have an outcome."""
        return self.participants.covariates

    def without_study(self, study: Label) -> Self | None:
        rest = Source.without_study(self.with_rows(self.everyone), study)
        if rest is not None:
            rest._keep(rest.participants)
        if rest is not None and self.visits is not None:
            rest.visits = replace(self.visits, people=rest.everyone)
        return rest

    def __repr__(self) -> str:
        rows = self.participants
        sizes = np.bincount(rows.arm, rows.count)
        arms = ", ".join(f"{arm}: {size:,.0f}" for arm, size in zip(self.arms, sizes, strict=True))
        return f"Trial({self.name!r}, {self.family} outcome {self.outcome!r}, {arms})"


def _auxiliary_columns(
    columns: Sequence[str], auxiliary: str | Sequence[str], roles: Mapping[str, str], missing: str
) -> tuple[str, ...]:
    names = auxiliary if isinstance(auxiliary, list | tuple) else (auxiliary,)
    found = tuple(dict.fromkeys(find_column(columns, n, argument="auxiliary") for n in names))
    if role := next((role for role, column in roles.items() if column in found), None):
        raise BayesTransportError(
            f"auxiliary= names {roles[role]!r}, which is already {role}=. Leave it out there."
        )
    if found and missing != "impute":
        raise BayesTransportError(
            f"auxiliary= only helps to impute, and missing={missing!r}. Leave out one of them."
        )
    return found


def _keeping_blank_outcomes(
    rows: Participants, blanks: Mapping[str, NDArray[np.bool_]], roles: Mapping[str, str]
) -> tuple[Participants, dict[str, NDArray[np.bool_]]]:
    """The rows with NaN for an outcome that is blank in any part, and the blanks left to drop."""
    lacks = np.isnan(rows.outcome) | np.isnan(rows.event)
    # A study with no outcomes at all has no place in the model.
    is_silent = ~np.isin(rows.study, rows.study[~lacks])
    own = [roles[role] for role in ("outcome", "event") if role in roles]
    left = {
        column: blank & is_silent if column in own else blank for column, blank in blanks.items()
    }
    return replace(rows, outcome=np.where(lacks, np.nan, rows.outcome)), left


def read_rows(
    frame: pd.DataFrame,
    roles: Mapping[str, str],
    control: Label | None,
    name: str,
    response: Outcome | None,
) -> tuple[Participants, dict[str, NDArray[np.bool_]]]:
    """Every row, and where each column is blank. With no `response`, outcomes are numbers."""
    size = len(frame)
    values: dict[str, Any] = dict.fromkeys(("count", "exposure", "event"), np.ones(size))
    values |= dict.fromkeys(("treatment", "study", "cluster"), np.zeros(size, dtype=np.int64))
    labels: dict[str, tuple[Label, ...]] = {
        "treatment": (EVERYONE,),
        "study": (name,),
        "cluster": (),
    }
    blanks = {}
    if "treatment" not in roles and control is not None:
        raise BayesTransportError(
            f"control={control!r} needs a treatment. Name treatment=, or leave both out."
        )
    for role, column in roles.items():
        if role in labels:
            labels[role] = levels_of(frame[column])
            if role == "treatment":
                named = _control_label(frame[column], labels[role], control)
                labels[role] = control_first(labels[role], named, column)
            values[role] = encode(frame[column], labels[role])
            blanks[column] = values[role] == BLANK
        else:
            values[role] = (
                response.read(role, frame[column])
                if response and role in ("outcome", *response.takes)
                else numbers(frame[column], argument=role)
            )
            blanks[column] = np.isnan(values[role])
    _check_amounts(values, roles)
    arm = values.pop("treatment")
    extra = {role: values.pop(role) for role in values.keys() - Participants.__annotations__}
    rows = Participants(
        frame,
        np.arange(1, size + 1),
        arm,
        **values,
        se=np.zeros(size),
        record=np.full(size, -1),
        arms=labels["treatment"],
        studies=labels["study"],
        clusters=labels["cluster"],
        extra=extra,
    )
    return rows, blanks


def _control_label(
    column: pd.Series, arms: tuple[Label, ...], control: Label | None
) -> Label | None:
    """The control's value label, where the user gave its code."""
    by_code: dict[object, str] = {code: label for label, code in label_codes(column).items()}
    return by_code.get(control, control) if match_label(control, arms) < 0 else control


def _check_amounts(values: Mapping[str, Floats], roles: Mapping[str, str]) -> None:
    count, exposure = values["count"], values["exposure"]
    rules = {
        "count": ((count < 0) | (count % 1 > 0), "a whole number of people, 0 or more"),
        "weights": (values.get("weights", 0 * count) < 0, "a sampling weight, 0 or more"),
        "exposure": (
            (exposure < 0) | ((exposure == 0) & (values["outcome"] > 0)),
            "0 or more, and above 0 where there are events",
        ),
    }
    for role, (wrong, requirement) in rules.items():
        if wrong.any():
            row = int(np.argmax(wrong))
            raise BayesTransportError(
                f"{role}={roles[role]!r} is {values[role][row]:g} in row {row + 1}. "
                f"It must be {requirement}."
            )


def drop_blanks(
    rows: Participants, blanks: Mapping[str, NDArray[np.bool_]], missing: str, name: str
) -> tuple[Participants, dict[str, int], tuple[str, ...]]:
    """The complete rows, the number of people dropped from each arm, and the warning raised."""
    columns = [column for column, blank in blanks.items() if blank.any()]
    if not columns:
        return rows, {}, ()
    blank = np.any([blanks[column] for column in columns], axis=0)
    people = np.nan_to_num(rows.count, nan=1.0) / len(unstacked(rows))
    arm = np.where(rows.arm == BLANK, len(rows.arms), rows.arm)
    lost = np.bincount(arm, people * blank, minlength=len(rows.arms) + 1)
    names = (*map(str, rows.arms), "no arm recorded")
    dropped = {
        label: round(n) for label, n in zip(names, lost, strict=True) if n or label != names[-1]
    }
    by_arm = ", ".join(f"{label}: {n:,}" for label, n in dropped.items())
    found = (
        f"{lost.sum():,.0f} of {people.sum():,.0f} people in {name!r} have blanks in "
        f"{listing(columns)} ({by_arm})"
    )
    if missing == "raise" or blank.all():
        advice = (
            "give missing='impute' or 'drop'" if missing == "raise" else "leave those columns out"
        )
        raise BayesTransportError(f"{found}. Fill the blanks, or {advice}.")
    message = warn(
        f"{found}, and were dropped. This is biased if the blanks depend on the outcome."
    )
    return rows.take(~blank), dropped, (message,)


def without_empty_rows(rows: Participants, roles: Mapping[str, str]) -> Participants:
    used = (rows.count > 0) & (rows.exposure > 0) & (rows.weight > 0)
    if not used.any():
        raise BayesTransportError(
            "data has nobody in it. Give rows with a count, exposure and weight above 0."
        )
    rows = rows if used.all() else rows.take(used)
    return rows if "cluster" not in roles else _nest_clusters(rows)


def _nest_clusters(rows: Participants) -> Participants:
    cluster, first = distinct(rows.study, rows.cluster)
    labels: list[Label] = [rows.clusters[code] for code in rows.cluster[first]]
    if len(set(labels)) < len(labels):
        labels = [
            f"{rows.studies[s]}: {label}"
            for s, label in zip(rows.study[first], labels, strict=True)
        ]
    return replace(rows, cluster=cluster, clusters=tuple(labels))


def _require_arms(rows: Participants, column: str) -> None:
    sizes: Integers = np.bincount(rows.arm, minlength=len(rows.arms))
    if empty := [arm for arm, size in zip(rows.arms, sizes, strict=True) if not size]:
        raise BayesTransportError(
            f"treatment={column!r} has no usable rows in arm {listing(empty)}. "
            "Fill that arm's blanks, or remove its rows."
        )


def _require_varied(rows: Participants, outcome: str) -> None:
    y = rows.outcome
    if np.ptp(y) == 0 and np.ptp(rows.event) == 0 and (np.ptp(rows.exposure) == 0 or not y.any()):
        raise BayesTransportError(
            f"outcome={outcome!r} is constant ({y[0]:g} for everyone), so it says nothing about "
            "an effect. Name an outcome that varies."
        )


def _checked_outcome(
    declared: Outcome | None, rows: Participants, given: Mapping[str, Any]
) -> Outcome:
    """`given` holds the column for each role, and the value of each option for an outcome."""
    _require_varied(rows, given["outcome"])
    response = declared or find_outcome(evident_family(rows, given))
    _require_arguments(response, given)
    for role, values, wrong, requirement in response.rules(rows):
        rule = f"{requirement} for family={response.name!r}"
        refuse_rows(wrong, rows, f"{role}={given[role]!r}", values, rule)
    return response


def _require_arguments(response: Outcome, given: Mapping[str, Any]) -> None:
    for argument in given:
        takers = [name for name, other in all_outcomes().items() if argument in other.takes]
        if takers and argument not in response.takes:
            raise BayesTransportError(
                f"{argument}={given[argument]!r} does not apply to family={response.name!r}. "
                f"Leave it out, or use a family that takes it: {listing(takers)}."
            )
    settled = {*given, *(option for option, value in response.settings.items() if value)}
    if lacking := [argument for argument in response.needs if argument not in settled]:
        raise BayesTransportError(
            f"family={response.name!r} needs {lacking[0]}=. Give it, or use another family."
        )
