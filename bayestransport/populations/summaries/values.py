"""Read one line of a Table 1, and refuse what no population could have."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real

import numpy as np
import pandas as pd

from bayestransport.core.errors import BayesTransportError, listing, nearest, suggestion
from bayestransport.tables.labels import Label, label_key, plain_label

_ORDERED = ("min", "q1", "median", "q3", "max")
_STATISTICS = ("mean", "sd", *_ORDERED)
_ALIASES = {"std": "sd", "q25": "q1", "25%": "q1", "50%": "median", "q75": "q3", "75%": "q3"}
_NUMBER = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*")


@dataclass(frozen=True)
class Summary:
    """What is stated about one column or term. A lone number is held as `mean`, with `bare`."""

    key: str
    where: str
    mean: float | None = None
    sd: float | None = None
    min: float | None = None
    q1: float | None = None
    median: float | None = None
    q3: float | None = None
    max: float | None = None
    levels: tuple[Label, ...] = ()
    shares: tuple[float, ...] = ()
    bare: bool = False

    @property
    def quantiles(self) -> dict[float, float]:
        stated = {0.25: self.q1, 0.5: self.median, 0.75: self.q3}
        return {level: value for level, value in stated.items() if value is not None}

    @property
    def centre(self) -> float:
        """The mean, or else the middle of the stated quantiles."""
        return self.mean if self.mean is not None else float(np.mean([*self.quantiles.values()]))

    @property
    def constant(self) -> bool:
        return self.sd == 0 or (self.min is not None and self.min == self.max)


def read_number(value: object, where: str) -> float:
    """A finite number, from a number or from text such as "70%"."""
    number = math.nan
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value)):
        number = float(match[1]) / (100 if match[2] else 1)
    elif isinstance(value, Real | np.bool_):
        number = float(value)
    if not math.isfinite(number):
        raise BayesTransportError(
            f"{where} is {value!r:.60}, which is not a finite number. Give a number such as 0.7 "
            "or '70%', or leave it out."
        )
    return number


def read_summary(key: str, value: object, argument: str) -> Summary:
    where = f"{argument}[{key!r}]"
    if not isinstance(value, Mapping | pd.Series):
        if isinstance(value, list | tuple | set | np.ndarray):
            raise BayesTransportError(
                f"{where} is a list. Name each figure, as in {{'mean': 51, 'sd': 3.2}} or "
                "{'yes': 0.3, 'no': 0.7}."
            )
        return Summary(key, where, mean=read_number(value, where), bare=True)
    items = list(value.items())
    if not items:
        raise BayesTransportError(f"{where} is empty. Give a mean and SD, or each level's share.")
    figures = [read_number(figure, f"{where}[{name!r}]") for name, figure in items]
    names = [_ALIASES.get(label_key(name), label_key(name)) for name, _ in items]
    if len(set(names)) < len(names):
        raise BayesTransportError(
            f"{where} states something twice among {listing(name for name, _ in items)}. Keep one."
        )
    unknown = [name for name in names if name not in _STATISTICS]
    if not unknown:
        return _statistics(key, where, dict(zip(names, figures, strict=True)))
    if "iqr" in unknown:
        raise BayesTransportError(
            f"{where} gives an IQR, which does not say where the quartiles lie. Give them as 'q1' "
            "and 'q3': for a symmetric column, the median less and plus half the IQR."
        )
    # Levels may be called "median" or "Q1", so only a mean, an SD or a bad total gives a slip away.
    slip = not _sums_to(figures, 1) and not _sums_to(figures, 100)
    if {"mean", "sd"} & set(names) or (slip and any(nearest(n, _STATISTICS, 0.8) for n in names)):
        advice = " A standard error times the root of n is the SD." if unknown[0] == "se" else ""
        raise BayesTransportError(
            f"{where} has the unknown key {unknown[0]!r}. "
            f"{suggestion(unknown[0], _STATISTICS)}{advice}"
        )
    return _shares(key, where, [name for name, _ in items], figures)


def _sums_to(figures: list[float], total: float) -> bool:
    """Whether figures rounded to whole percentages could have had this total."""
    return abs(sum(figures) / total - 1) <= min(0.005 * len(figures), 0.03) + 1e-9


def _shares(key: str, where: str, names: list[object], figures: list[float]) -> Summary:
    levels = tuple(label for label in map(plain_label, names) if label is not None)
    if len(levels) < len(names):
        raise BayesTransportError(f"{where} has a blank level. Give shares of the known levels.")
    if min(figures) < 0:
        raise BayesTransportError(f"{where} has a negative share, {min(figures):g}. Correct it.")
    total = sum(figures)
    if _sums_to(figures, 100):
        raise BayesTransportError(
            f"{where} has shares that sum to {total:g}, so they look like percentages. Write "
            f"{figures[0] / 100:g} or '{figures[0]:g}%' for {figures[0]:g}."
        )
    if not _sums_to(figures, 1):
        raise BayesTransportError(
            f"{where} has shares that sum to {total:g}, not 1. List every level with its "
            "proportion of the whole."
        )
    return Summary(key, where, levels=levels, shares=tuple(share / total for share in figures))


def _statistics(key: str, where: str, stated: dict[str, float]) -> Summary:
    ordered = [(name, stated[name]) for name in _ORDERED if name in stated]
    for (lower, low), (upper, high) in pairwise(ordered):
        if low > high:
            raise BayesTransportError(
                f"{where} has {lower}={low:g} above {upper}={high:g}. Correct one of them."
            )
    if not ({"mean", "median"} & set(stated) or {"q1", "q3"} <= set(stated)):
        raise BayesTransportError(
            f"{where} gives only {listing(stated)}, which does not say where most people are. "
            "Add a 'mean' or a 'median'."
        )
    summary = Summary(key, where, levels=(), shares=(), bare=False, **stated)
    low, high = stated.get("min", -math.inf), stated.get("max", math.inf)
    mean, sd = summary.mean, summary.sd
    if mean is not None and not low <= mean <= high:
        raise BayesTransportError(
            f"{where} has mean={mean:g} outside its bounds, {low:g} to {high:g}. Check the units."
        )
    if mean is not None and sd is None and mean in (low, high):
        return _statistics(key, where, stated | {"sd": 0.0})
    if sd is not None:
        _check_spread(summary, sd, low, high)
    return summary


def _check_spread(summary: Summary, sd: float, low: float, high: float) -> None:
    where, mean = summary.where, summary.mean
    if sd < 0:
        raise BayesTransportError(f"{where} has sd={sd:g}. An SD cannot be negative.")
    if mean is None:
        most = (high - low) / 2
    else:
        most = 0.0 if mean in (low, high) else math.sqrt((mean - low) * (high - mean))
    # A 0/1 column sits exactly on the limit, which its rounded sample SD may just pass.
    if sd > most + (0.02 if (low, high) == (0, 1) else 0):
        raise BayesTransportError(
            f"{where} has sd={sd:g}, but values from {low:g} to {high:g} with this centre can have "
            f"an SD of at most {most:.4g}. Check that it is not a variance, and check the bounds."
        )
    for level, value in summary.quantiles.items():
        # Cantelli's inequality.
        above, below = sd * math.sqrt(level / (1 - level)), sd * math.sqrt((1 - level) / level)
        if not -below <= value - summary.centre <= above and (mean is not None or sd == 0):
            raise BayesTransportError(
                f"{where} has a {level:.0%} quantile of {value:g}, too far from {summary.centre:g} "
                f"for sd={sd:g}. Check that the SD is not a standard error."
            )
