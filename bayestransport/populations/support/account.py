"""An account of how well the trial covers the target, and of whom it leaves out."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.formatting import number, percent
from bayestransport.core.numerics.weighted import effective_size, ranked_values
from bayestransport.core.stored import stored
from bayestransport.evidence.reference import Reference
from bayestransport.populations.population import Population
from bayestransport.populations.support.comparison import Comparison
from bayestransport.populations.support.participation import fit_participation, saturated_shares
from bayestransport.populations.support.regions import (
    SUPPORTED,
    UNSEEN_LEVEL,
)
from bayestransport.populations.support.rule import SupportRule, compare_samples
from bayestransport.tables.columns import Covariate

_MOST_GROUPS = 8
_MOST_BALANCE_ROWS = 12
_SCORE_BINS = 20
_FEWEST_IN_TENTH = 10


@stored("support")
@dataclass(frozen=True, eq=False, repr=False)
class Support:
    """How well the trial covers the target.

    Attributes
    ----------
    unsupported_share
        The share of the target that has no counterpart in some arm of the trial.
    unsupported
        Those people in groups that do not overlap: `who`, `why` and `share` of the whole target.
    balance
        By `column` and `level` (blank for a number): the mean or share in the `trial` and the
        `target`, and their `standardized_difference`, target minus trial over the pooled SD.
    overlap
        Tipton's index: the sum of sqrt(trial share x target share) over participation scores.
        It is 1 for like populations and 0 for disjoint ones. Under 0.5 is low.
    ess
        The effective number of participants, once they are weighted to resemble the target.
    trial_size
        The actual number.
    scores
        The shares of the `trial` and the `target` with a participation score from `low` to
        `high`. The score is the chance of being in the trial, were both populations equally large.
    concerns
        What deserves a warning, in sentences.
    """

    unsupported_share: float
    unsupported: pd.DataFrame
    balance: pd.DataFrame
    overlap: float
    ess: float
    trial_size: float
    scores: pd.DataFrame
    concerns: tuple[str, ...] = ()

    @property
    def uncovered(self) -> str:
        """How much of the target is unsupported, and its largest groups, to end a sentence."""
        groups = (f"{row.who} ({row.why})" for row in self.unsupported.head(3).itertuples())
        return f"{percent(max(self.unsupported_share, 1e-9))} of the target: {'; '.join(groups)}"

    def needs_choice(self, reasons: Integers) -> bool:
        """Whether too much is unsupported to extrapolate without being asked to."""
        return bool(self.unsupported_share > 0.5 or (reasons == UNSEEN_LEVEL).any())

    def __repr__(self) -> str:
        lines = [*self._headlines(), *self.concerns]
        for title, table in self._tables():
            lines += ["", title, table.to_string(index=False)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        parts = [f"<p>{html.escape(line)}</p>" for line in (*self._headlines(), *self.concerns)]
        for title, table in self._tables():
            parts += [f"<h4>{title}</h4>", table.to_html(index=False, escape=True, border=0)]
        return f"<div>{''.join(parts)}</div>"

    def _headlines(self) -> list[str]:
        return [
            f"Unsupported: {percent(self.unsupported_share)} of the target",
            f"Overlap index: {self.overlap:.2f} (1 is identical, under 0.5 is low)",
            f"Effective trial size: {self.ess:,.1f} of {self.trial_size:,.0f}",
        ]

    def _tables(self) -> list[tuple[str, pd.DataFrame]]:
        tables = []
        if len(self.unsupported):
            shown = self.unsupported.assign(share=self.unsupported["share"].map(percent))
            tables.append(("Whom the trial does not cover", shown))
        if len(self.balance):
            rows, title = self.balance, "Balance"
            if len(rows) > _MOST_BALANCE_ROWS:
                title += f" (the {_MOST_BALANCE_ROWS} largest differences of {len(rows):,})"
                largest = rows["standardized_difference"].abs().nlargest(_MOST_BALANCE_ROWS)
                rows = rows.loc[largest.index]
            cells = [
                (name, level, *map(percent if level else number, means), f"{difference:+z.2f}")
                for name, level, *means, difference in rows.itertuples(index=False)
            ]
            headings = ["column", "level", "trial", "target", "difference in SDs"]
            tables.append((title, pd.DataFrame(cells, columns=headings)))
        return tables


def describe_support(
    reference: Reference,
    population: Population,
    reasons: Integers,
    rule: SupportRule,
    *,
    columns: Sequence[str],
    called: str = "trial",
) -> Support:
    """Sum up support, given the reason that `rule` found for each of the population's points."""
    shares = population.shares.mean
    people = reference.counts.sum(axis=1)
    share = float(np.clip(shares[reasons != SUPPORTED].sum(), 0.0, 1.0))
    if (reasons != SUPPORTED).all():
        share = 1.0
    both = compare_samples(reference, population.points, shares, columns, called)
    overlap, ess, scores = _participation(both, people, population.size, reasons[shares > 0])
    known = {covariate.name: covariate for covariate in reference.covariates}
    rows = [row for name in columns for row in _balance(known[name], reference, population)]
    headings = ["column", "level", "trial", "target", "standardized_difference"]
    return Support(
        unsupported_share=share,
        unsupported=_unsupported(population.points, shares, reasons, rule, called),
        balance=pd.DataFrame(rows, columns=headings),
        overlap=overlap,
        ess=ess,
        trial_size=float(people.sum()),
        scores=scores,
        concerns=_concerns(overlap, ess, float(people.sum()), called),
    )


def _unsupported(
    points: pd.DataFrame, shares: Floats, reasons: Integers, rule: SupportRule, called: str
) -> pd.DataFrame:
    # Calibrated weights can be negative, but each reason's total is exact and is kept.
    weights = np.maximum(shares, 0.0)
    for reason in np.unique(reasons):
        rows = reasons == reason
        if weights[rows].sum() > 0:
            weights[rows] *= max(shares[rows].sum(), 0.0) / weights[rows].sum()
    flagged = (reasons != SUPPORTED) & (weights > 0)
    points, weights = points[flagged], weights[flagged]
    found = rule.locate(points)
    who = np.full(len(points), "others", dtype=object)
    why = np.full(len(points), f"unlike anyone in the {called}", dtype=object)
    for index in np.unique(found[found >= 0]):
        region, rows = rule.regions[index], found == index
        who[rows], why[rows] = region.who(points[rows], rule.covariates), region.why
    table = pd.DataFrame({"who": who, "why": why, "share": weights})
    table = table.astype({"who": "str", "why": "str"}).groupby(["who", "why"], as_index=False).sum()
    table = table.sort_values("share", ascending=False, kind="stable", ignore_index=True)
    if len(table) > _MOST_GROUPS:
        table, rest = table.iloc[: _MOST_GROUPS - 1].copy(), table.iloc[_MOST_GROUPS - 1 :]
        reason = rest["why"].iloc[0] if rest["why"].nunique() == 1 else "various reasons"
        table.loc[len(table)] = [f"{len(rest):,} smaller groups", reason, rest["share"].sum()]
    return table


def _balance(
    covariate: Covariate, reference: Reference, population: Population
) -> list[tuple[str, str, float, float, float]]:
    people = reference.counts.sum(axis=1)
    name = covariate.name
    samples = [
        (reference.patterns[name], people / people.sum()),
        (population.points[name], population.shares.mean),
    ]
    if covariate.levels is None:
        labels = [""]
        means = np.array([[shares @ column.to_numpy()] for column, shares in samples])
        variances = np.array(
            [[w @ (x.to_numpy() - m) ** 2] for (x, w), m in zip(samples, means, strict=True)]
        )
    else:
        labels = [str(level) for level in population.points[name].cat.categories]
        means = np.array([np.bincount(x.array.codes, w, len(labels)) for x, w in samples])
        variances = means * (1 - means)
    difference = means[1] - means[0]
    differs = np.abs(difference) > 1e-12 * np.abs(means).max(axis=0)
    spread = np.sqrt(np.maximum(variances, 0.0).mean(axis=0))
    with np.errstate(divide="ignore"):
        standardized = np.divide(difference, spread, out=np.zeros(len(labels)), where=differs)
    return [(name, *row) for row in zip(labels, means[0], means[1], standardized, strict=True)]


def _participation(
    both: Comparison, people: Floats, size: float | None, reasons: Integers
) -> tuple[float, float, pd.DataFrame]:
    """The overlap index, the effective size and the distributions of the score."""
    if (cells := saturated_shares(both.trial, people, both.target, both.shares)) is not None:
        cell, source, target = cells
        ratio = np.divide(target, source, out=np.zeros(len(source)), where=source > 0)
        score = source / np.maximum(source + target, 1e-300)
        overlap = min(float(np.sqrt(source * target).sum()), 1.0)
        return overlap, effective_size(ratio[cell], people), _scores(score, source, score, target)
    source, seen = people / people.sum(), reasons != UNSEEN_LEVEL
    if not seen.any():
        return 0.0, 0.0, _scores(np.ones(1), np.ones(1), np.zeros(1), np.ones(1))
    features = both.features()
    sample, counts = both.sample_of(people)
    target, wanted = features.of(both.target), (size or people.sum()) * both.shares
    model = fit_participation(features.of(sample), counts, target[seen], wanted[seen])
    in_trial = features.along(both.trial, model.coefficients) + model.intercept
    in_target = model.log_ratio(target)
    ess = effective_size(np.exp(in_trial - in_trial.max()), people)
    # Weights that are exponential in a skewed column fall on its few largest values.
    counted = _size_by_tenths(in_trial, people, in_target[seen], both.shares[seen])
    ess = counted if counted > 2 * ess else ess
    # A score that is linear in the columns misses holes, where the trial's true share is nil.
    covered = both.shares * (reasons == SUPPORTED)
    overlap = _overlap(in_trial, source, in_target, covered, min(people.sum(), both.target_size))
    in_target[~seen] = np.inf
    shift = np.log(both.shares[seen].sum())
    one, two = ((1 - np.tanh((ratio + shift) / 2)) / 2 for ratio in (in_trial, in_target))
    return overlap, ess, _scores(one, source, two, both.shares)


def _size_by_tenths(trial: Floats, people: Floats, target: Floats, shares: Floats) -> float:
    """The effective size with a weight for each tenth of the target's scores, if all are filled."""
    trial, target, order = trial.round(9), target.round(9), np.argsort(target)
    shares = shares / shares.sum()
    cuts = np.unique(ranked_values(target[order], shares[order], np.arange(1, 10) / 10))
    within = people * ((trial >= target.min()) & (trial <= target.max()))
    counts = np.bincount(np.searchsorted(cuts, trial), within, len(cuts) + 1)
    wanted = np.bincount(np.searchsorted(cuts, target), shares, len(cuts) + 1)
    wanted, counts = wanted[wanted > 0], counts[wanted > 0]
    return float(1 / np.sum(wanted**2 / counts)) if counts.min() >= _FEWEST_IN_TENTH else 0.0


def _overlap(trial: Floats, source: Floats, target: Floats, shares: Floats, size: float) -> float:
    """Tipton's index over bins of the logit, as wide as Scott's rule makes them."""
    centre = source @ trial
    width = max(3.5 * np.sqrt(source @ (trial - centre) ** 2) * size ** (-1 / 3), 0.05)
    bins = np.round((np.concatenate([trial, target]) - centre) / width)
    labels, index = np.unique(bins, return_inverse=True)
    first = np.bincount(index[: len(trial)], source, len(labels))
    second = np.bincount(index[len(trial) :], shares, len(labels))
    return min(float(np.sqrt(first * second).sum()), 1.0)


def _scores(trial: Floats, source: Floats, target: Floats, shares: Floats) -> pd.DataFrame:
    cuts = np.linspace(0.0, 1.0, _SCORE_BINS + 1)
    return pd.DataFrame(
        {
            "low": cuts[:-1],
            "high": cuts[1:],
            "trial": np.histogram(trial.round(9), cuts, weights=source)[0],
            "target": np.histogram(target.round(9), cuts, weights=shares)[0],
        }
    )


def _concerns(overlap: float, ess: float, size: float, called: str) -> tuple[str, ...]:
    concerns = []
    if ess < min(size / 10, 100) or ess < min(size / 3, 20):
        concerns.append(
            f"Weighted to resemble the target, the {called}'s {size:,.0f} people count for only "
            f"{ess:,.1f}, so the answer rests on the model's form more than on comparable people. "
            "See result.support."
        )
    if overlap < 0.5:
        concerns.append(
            f"The {called} and the target overlap little: the index is {overlap:.2f}, and under "
            "0.5 is low. See result.support.balance for how they differ."
        )
    return tuple(concerns)
