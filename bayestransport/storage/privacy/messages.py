"""Warnings and tables of support that name no rare level and quote nobody's values."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayestransport.core.disclosure import FEWEST_PEOPLE, is_small
from bayestransport.core.notes import Note, in_public
from bayestransport.populations.support.account import Support
from bayestransport.storage.privacy.coefficients import WITHHELD
from bayestransport.tables.labels import Label

_FEW = f"groups of fewer than {FEWEST_PEOPLE} people"


@dataclass(frozen=True)
class Censor:
    """Takes `labels` out of messages, and replaces whole `passages`."""

    labels: tuple[Label, ...] = ()
    passages: tuple[tuple[str, str], ...] = ()

    def __call__(self, messages: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(self.message, messages))

    def message(self, message: str) -> str:
        text = in_public(message)
        for old, new in self.passages:
            text = text.replace(old, new)
        for label in self.labels:
            text = text.replace(repr(label), WITHHELD) if isinstance(label, str) else text
            if (named := f" = {label}") in text:
                text = re.sub(rf"{re.escape(named)}(?=$|[ ;,])", f" = {WITHHELD}", text)
        if text == message:
            return message
        return Note(message.code, text) if isinstance(message, Note) else text


def without_small_cells(
    support: Support, size: float | None, labels: Iterable[Label] = ()
) -> tuple[Support, Censor]:
    """The account of a target of `size` people, and what makes other messages agree with it."""
    balance, size = support.balance, size or np.inf
    is_level = balance["level"] != ""
    with np.errstate(invalid="ignore"):
        is_few = is_small(balance["trial"] * support.trial_size) | is_small(
            balance["target"] * size
        )
    is_few = (is_few & is_level) | (min(size, support.trial_size) < FEWEST_PEOPLE)
    censor = Censor(tuple(labels))
    shown = replace(
        support,
        balance=balance[~is_few].reset_index(drop=True),
        unsupported=_unsupported(support.unsupported, size, censor),
        concerns=censor(support.concerns),
    )
    return shown, replace(censor, passages=((support.uncovered, shown.uncovered),))


def _unsupported(table: pd.DataFrame, size: float, censor: Censor) -> pd.DataFrame:
    # A reason with figures in it gives the evidence's extremes, which are single people's.
    why = table["why"].mask(table["why"].astype(str).str.contains(r"from \S*\d"), "out of range")
    table = table.assign(who=table["who"].map(censor.message), why=why).astype(table.dtypes)
    if not (is_few := is_small(table["share"] * size)).any():
        return table
    rest = pd.DataFrame({"who": ["others"], "why": _FEW, "share": table["share"][is_few].sum()})
    return pd.concat([table[~is_few], rest], ignore_index=True)
