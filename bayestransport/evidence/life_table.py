"""A population's mortality by age."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.evidence.source import find_roles
from bayestransport.tables.columns import describe_row, match_column, numbers
from bayestransport.tables.labels import Label, encode, levels_of
from bayestransport.tables.table import TableLike, open_table

# A table closes with a risk of 1, which no rate gives. This one leaves weeks to live.
_CLOSING_RATE = 10.0
_OLDEST = 130


@dataclass(frozen=True, init=False, repr=False)
class LifeTable:
    """Mortality by age, as the `background` of a survival quantity.

    Parameters
    ----------
    data
        A row for each age, or for each age and level of `by`. The last age's mortality goes on.
    age
        The column of ages, in years.
    risk, rate
        One of these columns: the chance of dying within the year (qx), or deaths per person-year
        (mx). Ages in wider bands need the rate.
    by
        A column such as sex, which the model must have too.
    start
        The age at time 0: one number for everybody, or the model's column. By default that is the
        one named like `age`.

    Examples
    --------
    >>> import bayestransport as bt
    >>> bt.LifeTable({"age": [70, 71], "qx": [0.02, 0.022]}, age="age", risk="qx", start=70)
    LifeTable(ages 70 to 71, starting from 70)
    """

    ages: tuple[float, ...]
    rates: tuple[tuple[float, ...], ...]
    by: str | None
    levels: tuple[Label, ...]
    start: str | float

    def __init__(
        self,
        data: TableLike,
        *,
        age: str,
        risk: str | None = None,
        rate: str | None = None,
        by: str | None = None,
        start: str | float | None = None,
    ) -> None:
        if (risk is None) == (rate is None):
            raise BayesTransportError(
                "LifeTable needs one of risk=, the column of chances of dying within a year, and "
                "rate=, the column of deaths per person-year."
            )
        if not isinstance(start, str | None) and not (np.isreal(start) and 0 <= start <= _OLDEST):
            raise BayesTransportError(f"start={start!r} must be an age in years, or a column.")
        table = open_table(data, argument="data")
        roles = find_roles(table.columns, {"age": age, "risk": risk, "rate": rate, "by": by}, [])
        frame = table.read(list(roles.values()))
        levels = levels_of(frame[roles["by"]]) if by else ()
        ages, rates = _grid(frame, roles, levels)
        fields = {"ages": tuple(ages.tolist()), "rates": tuple(map(tuple, rates.tolist()))}
        vars(self).update(fields, by=by, levels=levels, start=age if start is None else start)

    def __repr__(self) -> str:
        by = f" by {self.by}" if self.by else ""
        return (
            f"LifeTable(ages {self.ages[0]:g} to {self.ages[-1]:g}{by}, starting from {self.start})"
        )

    @property
    def columns(self) -> list[str]:
        """Those that it reads from the people to whom it applies."""
        return [name for name in (self.start, self.by) if isinstance(name, str)]

    def cumulative(self, people: pd.DataFrame, years: Floats) -> Floats:
        """The cumulative hazard by some years on, as years by people, or by one for everybody."""
        own = {name: people[match_column(people.columns, name)] for name in self.columns}
        age = np.array([self.start])
        if isinstance(self.start, str):
            age = numbers(own[self.start], argument="LifeTable's start")
        row = encode(own[self.by], self.levels) if self.by else np.zeros(1, dtype=np.int64)
        if self.by and (row < 0).any():
            raise BayesTransportError(
                f"The life table has {listing(self.levels)} in {self.by!r}, and some people have "
                f"{own[self.by][row < 0].iloc[0]!r}. Give its levels the model's own labels."
            )
        reached, ages, rates = age + years[:, None], np.array(self.ages), np.array(self.rates)
        if reached.min() < ages[0]:
            raise BayesTransportError(
                f"The life table begins at age {ages[0]:g}, and some people are younger at the end "
                "of follow-up. Give it younger ages, and check that the model's are in years."
            )
        before = np.pad(np.cumsum(rates[:, :-1] * np.diff(ages), axis=1), ((0, 0), (1, 0)))
        band = np.searchsorted(ages, reached, "right") - 1
        return np.asarray(before[row, band] + rates[row, band] * (reached - ages[band]))


def _column(frame: pd.DataFrame, role: str, name: str, most: float, rule: str) -> Floats:
    values = numbers(frame[name], argument=role)
    if (wrong := ~((values >= 0) & (values <= most))).any():
        row = int(wrong.argmax())
        shown = "blank" if np.isnan(values[row]) else f"{values[row]:g}"
        raise BayesTransportError(
            f"{role}={name!r} is {shown} in {describe_row(frame.index, row)}. It must be {rule}."
        )
    return values


def _grid(
    frame: pd.DataFrame, roles: dict[str, str], levels: tuple[Label, ...]
) -> tuple[Floats, Floats]:
    """The ages, and the rates as levels by ages."""
    age = _column(frame, "age", roles["age"], _OLDEST, "an age in years")
    ages, band = np.unique(age, return_inverse=True)
    if "rate" in roles:
        rate = _column(frame, "rate", roles["rate"], 2, "deaths per person-year, not per 1,000")
    elif (np.diff(ages) != 1).any():
        raise BayesTransportError(
            f"age={roles['age']!r} does not go up by single years, so risk= could be over a year "
            "or over a band. Give rate=, the deaths per person-year."
        )
    else:
        risk = _column(frame, "risk", roles["risk"], 1, "a chance from 0 to 1")
        rate = -np.log(np.maximum(1 - risk, np.exp(-_CLOSING_RATE)))
    level = encode(frame[roles["by"]], levels) if levels else np.zeros(len(age), dtype=np.int64)
    rates = np.full((max(len(levels), 1), len(ages)), np.nan)
    rates[level, band] = rate
    if rates.size != len(age) or np.isnan(rates).any() or (level < 0).any():
        raise BayesTransportError(
            f"The life table has {len(age):,} rows for {len(ages)} ages. It needs one for each "
            "age, or for each age and level of by=. Keep one calendar year."
        )
    return ages, rates
