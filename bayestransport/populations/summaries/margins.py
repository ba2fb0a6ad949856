"""One column's distribution in a summarised target: the trial's shape, moved to the summaries."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayestransport.core.arrays import NUMPY, Floats
from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.core.numerics.balancing import InfeasibleBalanceError
from bayestransport.core.numerics.solvers import bisect
from bayestransport.core.numerics.weighted import moments
from bayestransport.populations.summaries.constraints import Constraints
from bayestransport.populations.summaries.values import Summary
from bayestransport.tables.columns import Covariate, conform
from bayestransport.tables.labels import label_key

_FEW_VALUES = 12
_NORMAL_IQR = 1.349
_HALVINGS = 15  # close enough for calibration to finish the job


@dataclass(frozen=True, eq=False)
class Margin:
    """A column's stated summary beside the trial's distribution. Levels are held as codes.

    `shares` is set where the summary fixes the share of every value, and `seen` and `seen_shares`
    are empty where there is no trial to borrow from.
    """

    name: str
    summary: Summary | None
    seen: Floats
    seen_shares: Floats
    categories: pd.Index | None = None
    shares: dict[float, float] | None = None

    @cached_property
    def whole(self) -> bool:
        """Whether the column holds integers, and the summaries allow that."""
        stated = self.summary
        if len(self.seen) < 2 or not np.array_equal(self.seen, np.round(self.seen)):
            return False
        if stated is None:
            return True
        part = stated.centre % 1
        return not stated.constant and (stated.sd is None or stated.sd**2 >= part * (1 - part))

    @cached_property
    def moved(self) -> bool:
        """Whether values must move. A short scale is reweighted instead, where that is natural."""
        stated = self.summary
        if stated is None or self.shares is not None:
            return False
        if stated.constant or not 1 < len(self.seen) <= _FEW_VALUES:
            return True
        constraints = Constraints()
        constraints.add_statistics(self.seen, stated, self.seen_shares)
        base = self.seen_shares * self.inside(self.seen)
        try:
            shares = constraints.solve(base) if base.any() else None
        except InfeasibleBalanceError:
            shares = None
        if shares is None:
            return True
        # A heap on the trial's last value suggests people beyond it, as does a stated bound.
        heaped = shares > np.maximum(self.seen_shares + 0.15, 0.4)
        above = heaped[-1] if stated.max is None else stated.max > self.seen[-1]
        below = heaped[0] and self.seen[0] > 1 if stated.min is None else stated.min < self.seen[0]
        return bool(above or below)

    def inside(self, values: Floats) -> Floats:
        """1 for the values that the summary allows, else 0."""
        allowed = np.ones(len(values))
        if self.shares is not None:
            return allowed * np.isin(values, [v for v, share in self.shares.items() if share > 0])
        if self.summary is not None and self.summary.min is not None:
            allowed *= values >= self.summary.min
        if self.summary is not None and self.summary.max is not None:
            allowed *= values <= self.summary.max
        return allowed

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The stated bounds, or else those that the trial implies: zero, and 1 or 100."""
        stated = self.summary
        assert stated is not None
        low, high = stated.min, stated.max
        figures = [stated.centre, *stated.quantiles.values()]
        positive = len(self.seen) > 1 and self.seen[0] >= 0 and min(figures) >= 0 < stated.centre
        if low is None:
            low = 0.0 if positive else -np.inf
        if high is None:
            high = np.inf
            if positive and (self.seen[-1] <= 1 or self.seen[-1] == 100):
                limit = 1.0 if self.seen[-1] <= 1 else 100.0
                room = (stated.centre - low) * (limit - stated.centre)
                high = limit if max(figures) <= limit and (stated.sd or 0) ** 2 < room else high
        return (float(np.ceil(low)), float(np.floor(high))) if self.whole else (low, high)

    def quantile(self, uniforms: Floats) -> Floats:
        """Starting values: the stated shares, the trial's distribution or a standard family."""
        if self.shares is not None:
            values, shares = np.array(sorted(self.shares.items())).T
        elif len(self.seen) > 1 or self.summary is None:
            values, shares = self.seen, self.seen_shares
        else:
            return self.family(uniforms)
        return np.asarray(values[np.searchsorted(np.cumsum(shares)[:-1], uniforms, side="right")])

    @property
    def family_name(self) -> str:
        return ("normal", "gamma", "beta")[int(np.isfinite(self.bounds).sum())]

    @property
    def spread(self) -> float | None:
        """The SD as stated, or roughly from the quartiles, the trial or the range."""
        stated = self.summary
        assert stated is not None
        if stated.sd is not None:
            return stated.sd
        if len(stated.quantiles) > 1:
            levels, values = np.array(list(stated.quantiles.items())).T
            if np.ptp(values) > 0:
                return float(np.ptp(values) / (2 * np.ptp(levels) * _NORMAL_IQR))
        if len(self.seen) > 1:
            return moments(self.seen, self.seen_shares)[1]
        if stated.min is not None and stated.max is not None:
            return (stated.max - stated.min) / 4
        return 0.0 if len(self.seen) else None

    def family(self, uniforms: Floats) -> Floats:
        """Normal, gamma or beta quantiles, heaped on a bound where a stated quantile lies."""
        assert self.summary is not None
        (low, high), stated = self.bounds, self.summary.quantiles.items()
        floor = max((level for level, value in stated if value == low), default=0.0)
        ceiling = min((level for level, value in stated if value == high), default=1.0)
        values = self._smooth_family(uniforms)
        return np.where(uniforms < floor, low, np.where(uniforms > ceiling, high, values))

    def _smooth_family(self, uniforms: Floats) -> Floats:
        from scipy.special import betaincinv, gammaincinv, ndtri

        assert self.summary is not None
        (low, high), centre, sd = self.bounds, self.summary.centre, self.spread
        if not sd:
            return np.full(len(uniforms), centre)
        if self.whole:
            low, high = low - 0.5, high + 0.5
        centre = float(np.clip(centre, low + sd / 50, high - sd / 50))
        if self.family_name == "normal":
            return np.asarray(centre + sd * ndtri(uniforms))
        if self.family_name == "gamma":
            edge, tail = (low, uniforms) if np.isfinite(low) else (high, 1 - uniforms)
            shape = ((centre - edge) / sd) ** 2
            return np.asarray(edge + (centre - edge) / shape * gammaincinv(shape, tail))
        place = (centre - low) / (high - low)
        total = max(place * (1 - place) * ((high - low) / sd) ** 2 - 1, 0.01)
        shares = betaincinv(place * total, (1 - place) * total, uniforms)
        return np.asarray(low + (high - low) * shares)

    def move(self, values: Floats, weights: Floats, jitter: Floats) -> Floats:
        """Shift and stretch values, keeping their order and bounds, to come near the summary.

        An integer is spread over its unit interval by `jitter`, moved, and rounded again.
        """
        stated = self.summary
        assert stated is not None
        if stated.constant or np.ptp(values) == 0:
            return np.full(len(values), stated.centre)
        low, high = self.bounds
        pad = 0.5 * self.whole
        # Where the trial passes a bound, its own range is what gets squeezed into the bounds.
        cut = values.min() < low - pad or values.max() > high + pad
        start = values.min() if cut and np.isfinite(low) else low
        end = values.max() if cut and np.isfinite(high) else high
        if self.whole:
            at_floor = values == start
            heap = weights @ at_floor > 2 * (weights @ (values == start + 1)) + 0.02
            pinned = at_floor & heap & (len(self.seen) > _FEW_VALUES)  # true zeros stay zeros
            values = np.where(pinned, start - pad, np.round(values) + jitter - 0.5)
            stated = replace(stated, sd=stated.sd and float(np.hypot(stated.sd, 12**-0.5)))
        scores = _link(values, start - pad, end + pad)
        moved = _fit(scores, weights, stated, low - pad, high + pad)
        return np.clip(np.round(moved) + 0.0 if self.whole else moved, low, high)


def _link(values: Floats, low: float, high: float) -> Floats:
    """Open the bounds out to the whole line. Values on a bound go to infinity, and so stay."""
    if np.isinf(low) and np.isinf(high):
        return values
    with np.errstate(divide="ignore"):
        rise = np.log(np.maximum(values - low, 0)) if np.isfinite(low) else 0
        fall = np.log(np.maximum(high - values, 0)) if np.isfinite(high) else 0
    return np.asarray(rise - fall)


def _unlink(scores: Floats, low: float, high: float) -> Floats:
    if np.isfinite(low) and np.isfinite(high):
        shares = np.where(np.isfinite(scores), NUMPY.sigmoid(np.clip(scores, -30, 30)), scores > 0)
        return np.asarray(low + (high - low) * shares)
    if np.isfinite(low):
        return np.asarray(low + np.exp(np.minimum(scores, 200)))
    return np.asarray(high - np.exp(np.minimum(-scores, 200))) if np.isfinite(high) else scores


def _fit(scores: Floats, weights: Floats, stated: Summary, low: float, high: float) -> Floats:
    """The line through `scores` that gives the stated centre and spread on the column's scale."""
    free = np.isfinite(scores)
    if not weights @ free:
        return _unlink(scores, low, high)
    middle, width = moments(scores[free], weights[free])
    scores = scores - middle
    levels, values = np.array(list(stated.quantiles.items())).reshape(-1, 2).T
    at = (
        np.quantile(scores, levels, weights=weights, method="inverted_cdf")
        if len(levels)
        else levels
    )
    goals = _link(values, low, high)
    usable = np.isfinite(at) & np.isfinite(goals)
    at, goals = at[usable], goals[usable]
    distinct, index = np.unique(scores, return_inverse=True)
    shares = np.bincount(index, weights) / weights.sum()

    def line(slope: float) -> Floats:
        if stated.mean is None:
            anchor = len(at) // 2
            shift = goals[anchor] - slope * at[anchor] if len(at) else middle
        else:
            guess = _link(np.array([stated.mean]), low, high)[0]
            reach = slope * np.abs(scores[free]).max() + 8
            shift = bisect(
                lambda a: float(shares @ _unlink(a + slope * distinct, low, high)) - stated.centre,
                guess - reach,
                guess + reach,
                _HALVINGS,
            )
        return _unlink(shift + slope * distinct, low, high)

    slope = 1.0
    if stated.sd and width > 0:
        goal = stated.sd
        slope = np.exp(
            bisect(lambda b: moments(line(np.exp(b)), shares)[1] - goal, -9, 7, _HALVINGS)
        )
    elif len(at) > 1 and np.ptp(at) > 0 and np.ptp(goals) > 0:
        slope = np.ptp(goals) / np.ptp(at)
    return line(float(slope))[index]


def read_margin(
    name: str, summary: Summary | None, trial: pd.Series | None, counts: Floats
) -> Margin:
    """Set a column's summary against the trial's column, which decides what kind it is."""
    categories, seen, seen_shares = None, np.empty(0), np.empty(0)
    if trial is not None:
        if isinstance(trial.dtype, pd.CategoricalDtype):
            categories, trial = trial.cat.categories, trial.cat.codes
        seen, index = np.unique(trial.to_numpy(dtype=float), return_inverse=True)
        seen_shares = np.bincount(index, counts) / counts.sum()
    margin = Margin(name, summary, seen, seen_shares, categories)
    if summary is None:
        return margin
    if summary.levels:
        return _with_levels(margin, summary)
    if categories is not None:
        return _with_levels(margin, _as_levels(summary, categories))
    if len(seen):
        binary = set(seen) <= {0.0, 1.0} and (len(seen) == 2 or 0 <= summary.centre <= 1)
    else:
        binary = summary.bare and 0 <= summary.centre <= 1
    # A study-level number such as a dose has no spread, and need not be 0 or 1.
    if binary and not summary.constant and (summary.max or 1) <= 1:
        share = proportion(summary)
        return replace(margin, shares={0.0: 1 - share, 1.0: share})
    if margin.spread is None and not summary.constant:
        raise BayesTransportError(
            f"{summary.where} gives {summary.centre:g} without a spread, and there are no trial "
            "rows to borrow one from. Give {'mean': ..., 'sd': ...}, with sd=0 if everyone has "
            f"this value. If it is a percentage, write '{summary.centre:g}%'."
        )
    return margin


def proportion(summary: Summary) -> float:
    """The share of ones that a summary of a yes-or-no quantity states."""
    share = summary.mean
    if share is None:
        raise BayesTransportError(f"{summary.where} is 0 or 1, so give its proportion of ones.")
    if not 0 <= share <= 1:
        remedy = f"Write {share / 100:g} or '{share:g}%'." if 1 < share <= 100 else "Correct it."
        raise BayesTransportError(
            f"{summary.where} is {share:g}, but it must be a proportion from 0 to 1. {remedy}"
        )
    implied = np.sqrt(share * (1 - share))
    if summary.sd is not None and abs(summary.sd - implied) > 0.05:
        raise BayesTransportError(
            f"{summary.where} has sd={summary.sd:g}, but a 0/1 column with mean {share:g} has an "
            f"SD of {implied:.3g}. Give the proportion alone."
        )
    return share


def _as_levels(summary: Summary, categories: pd.Index) -> Summary:
    """Read a number as shares, which is safe only where the levels say which one counts."""
    keys = {label_key(level) for level in categories}
    for no, yes in (("0", "1"), ("no", "yes")):
        if keys <= {no, yes}:
            share = proportion(summary)
            flags = pd.api.types.is_bool_dtype(categories)
            levels = (False, True) if flags else (0, 1) if yes == "1" else (no, yes)
            return replace(summary, levels=levels, shares=(1 - share, share))
    example = ", ".join(f"{level!r}: ..." for level in categories[:3])
    raise BayesTransportError(
        f"{summary.where} is a number, but the column has the levels {listing(categories)}, and a "
        f"number does not say which it counts. Give each level's share: {{{example}}}."
    )


def _with_levels(margin: Margin, summary: Summary) -> Margin:
    known = None if margin.categories is None else tuple(margin.categories.tolist())
    if not len(margin.seen) and any(isinstance(level, str | bool) for level in summary.levels):
        known = summary.levels
    frame = pd.DataFrame({margin.name: pd.Series(summary.levels, dtype=object)})
    column = conform(frame, [Covariate(margin.name, known)], argument=summary.where)[margin.name]
    values = (column if known is None else column.cat.codes).to_numpy(dtype=float)
    if known and len(margin.seen) and len(values) > 1 and values.min() >= len(known) > 1:
        raise BayesTransportError(
            f"{summary.where} has the levels {listing(summary.levels)}, but the trial's are "
            f"{listing(known)}. Use the trial's labels."
        )
    if np.isnan(values).any() or len(set(values)) < len(values):
        raise BayesTransportError(
            f"{summary.where} has a blank or repeated level among {listing(summary.levels)}. "
            "Give each level once."
        )
    return replace(
        margin,
        categories=None if known is None else column.cat.categories,
        shares=dict(zip(values.tolist(), summary.shares, strict=True)),
    )
