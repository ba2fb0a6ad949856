"""`init`: a commented analysis file, begun from the user's own tables."""

import json
import os
import textwrap
from pathlib import Path
from typing import Any

import pandas as pd

from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.tables.columns import find_column, match_column
from bayestransport.tables.labels import find_label, levels_of
from bayestransport.tables.table import open_table, read_table

_FEW = 12

_TEMPLATE = """\
# Paths are relative to this file. Fill in what is marked TO DO, then:
#   bayestransport check FILE    reads the data and judges support, without fitting
#   bayestransport run FILE      fits, transports and writes the report

{columns}

[trial]
data = {trial}
{outcome}
{treatment}
{control}
# better = "higher"      # or "lower"; decisions need it, and it is never guessed
# family = "poisson"     # needed for a whole-number outcome with few values
# event = "status"       # if the outcome is a time: 1 for an event, 0 for censoring
# study = "site"         # the site or trial within which people were randomized
# cluster = "class"      # groups whose members' outcomes are alike

[model]
# These columns are in both tables. Keep only what was measured before treatment and may bear on
# the outcome; take out identifiers, weights and sites.
modifiers = {modifiers}
# Or draw what differs between the populations (S), and the diagram chooses the terms:
# diagram = "S -> age -> outcome; treatment -> outcome"

[fit]
seed = 1

# A row per person. For a table of groups add count = "column" or share = "column".
[target]
data = {target}
# weights = "weight"

# Name each way in which the target differs beyond its covariates. With none, a modest
# difference is assumed.
# [[transport.unmeasured]]
# name = "less experienced staff"
# prior = {{between = [-2, 0]}}    # a 90% interval, on the link scale

# [decision]
# threshold = 5          # the effect that adoption needs
# cost = 500             # per person

# What the answer is about. The report shows anything left out as undeclared.
[scope]
# population = ""
# intervention = ""
# comparator = ""
# outcome = ""
# horizon = ""
# outcome_name = ""      # what to call the outcome, in place of its column's name
# unit = ""              # such as "points" or "months"
# arm_names = {{}}         # what to call each arm, by its label
"""


def write_starter(
    path: Path, trial: Path, target: Path, roles: dict[str, str | None], control: str | None
) -> None:
    rows, theirs = (
        read_table(trial, argument="trial"),
        open_table(target, argument="target").columns,
    )
    named = {
        role: None if typed is None else find_column(rows.columns, typed, argument=f"--{role}")
        for role, typed in roles.items()
    }
    shared = [
        column
        for column in rows
        if column not in named.values() and match_column(theirs, column) and _varies(rows[column])
    ]
    label = None
    if control is not None:
        if named["treatment"] is None:
            raise BayesTransportError("--control names an arm, so give --treatment too.")
        arms = levels_of(rows[named["treatment"]])
        label = arms[find_label(control, arms, argument="--control")]
    text = _TEMPLATE.format(
        columns="\n".join(["# The trial's columns:", *(_describe(rows[c]) for c in rows)]),
        trial=_quoted(Path(os.path.relpath(trial.resolve(), path.resolve().parent)).as_posix()),
        target=_quoted(Path(os.path.relpath(target.resolve(), path.resolve().parent)).as_posix()),
        outcome=_line("outcome", named["outcome"], "the outcome's column"),
        treatment=_line(
            "treatment", named["treatment"], "the arm's column; false if there is none"
        ),
        control=_line("control", label, "the comparator's label, unless the arms are 0 and 1"),
        modifiers=_quoted(shared),
    )
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise BayesTransportError(
            f"Cannot write {path}: {error.strerror}. Give --out a new name in a folder that exists."
        ) from error


def _quoted(value: Any) -> str:
    """JSON's strings, numbers and lists are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _line(key: str, value: Any, what: str) -> str:
    return f'# {key} = ""    # TO DO: {what}' if value is None else f"{key} = {_quoted(value)}"


def _varies(column: pd.Series) -> bool:
    """False for a constant, and for what names each row."""
    count = column.nunique()
    is_name = count == len(column) > _FEW and not pd.api.types.is_float_dtype(column)
    return bool(count > 1 and not is_name)


def _describe(column: pd.Series) -> str:
    count = column.nunique()
    held = listing(levels_of(column)) if count <= _FEW else f"{count:,} different values"
    return "#   " + textwrap.shorten(f"{column.name!r}: {held}", 96, placeholder=" ...")
