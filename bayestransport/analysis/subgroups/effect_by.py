"""`effect_by`: the effect in each part of the target, or of the trial."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayestransport.analysis.decisions.thresholds import require_result
from bayestransport.analysis.revisiting import (
    as_fitted,
    own_target,
    quietly,
    scale_of,
    signs_of,
)
from bayestransport.analysis.subgroups.binning import Cut, checked_bins
from bayestransport.analysis.weighting import observed_means
from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.errors import BayesTransportError, listing, require_choice
from bayestransport.core.threads import one_blas_thread
from bayestransport.effects.annotated import annotated, require_probability, summarize_draws
from bayestransport.effects.arm_means import Scale
from bayestransport.effects.linear_predictor import STUDY
from bayestransport.effects.preparation import Split, place, place_trial
from bayestransport.effects.result import INTERVALS, Result
from bayestransport.effects.summary import estimates, what_is_estimated
from bayestransport.evidence.participants import Participants
from bayestransport.populations.inputs.cells import Cells
from bayestransport.populations.inputs.rows import Rows
from bayestransport.populations.target import Target
from bayestransport.regression.sources.combining import Evidence
from bayestransport.regression.structure.formula import as_names
from bayestransport.tables.columns import Covariate, describe_covariate, find_column, match_column
from bayestransport.tables.labels import Label, levels_of

MAX_SUBGROUPS = 500


@dataclass(frozen=True, eq=False)
class _Groups:
    """Groups by number, with their shares and arm means (draws by groups by arms)."""

    cuts: list[Cut]
    numbers: Integers
    share: Floats
    supported: Floats
    means: dict[str, Floats]


@one_blas_thread()
def effect_by(
    result: Result,
    by: str | Iterable[str],
    *,
    bins: Any = None,
    scale: str | None = None,
    population: str = "target",
    arm: Label | None = None,
    versus: Label | None = None,
    probability: float = 0.95,
    target: Target | None = None,
    evidence: Evidence | None = None,
) -> pd.DataFrame:
    """The share, support and effect of each subgroup.

    Groups differ only through the model's columns. Their differences, weighted by `share`, add up
    to the whole.

    Parameters
    ----------
    by
        One or more columns of the target, in the model or not. Blanks are a group of their own.
    bins
        Cut points for a number, or ``{column: cut points}``. By default a number with more than 20
        values is cut near its quartiles.
    population
        "trial" gives the participants' own subgroups, for its `study` or columns in the model.
        Where the rows are at hand, each has its "raw" estimate beside the model's.
    target, evidence
        The same target or trial again, for a result loaded from a file.

    Returns
    -------
    DataFrame
        Indexed by `contrast`, the columns of `by`, and `estimate` ("statistical", "total" or
        "raw"), with `share`, `supported` (the part of the group that the trial covers), `mean`,
        `sd`, `lower` and `upper`. A ratio leads with its `median`.
    """
    require_result(result)
    require_choice("population", population, ("target", "trial"))
    require_probability(probability)
    scale = scale_of(result, scale, in_trial=population == "trial")
    signs = signs_of(result, scale, arm, versus)
    if not (names := as_names(by, "by")):
        raise BayesTransportError("by= is empty. Name a column.")
    people = None
    if population == "target":
        groups = _in_target(result, own_target(result, target), names, bins)
    else:
        groups, people = _in_trial(result, names, bins), _rows_at_hand(result, evidence)
    member = None
    if people is not None:
        frame = people.covariates.assign(**{STUDY: people.study})
        member = _number(groups.cuts, _with_study_labels(result, frame))
    summarize, rows = partial(summarize_draws, is_ratio=Scale.named(scale).is_ratio), {}
    for contrast, estimate in estimates(result, scale, arm, versus).items():
        for k, number in enumerate(groups.numbers):
            found = {
                name: summarize(estimate(means[:, k]), probability) if groups.share[k] else {}
                for name, means in groups.means.items()
            }
            if people is not None:
                own = people.take(member == number)
                found["raw"] = _raw(result, own, signs[contrast], Scale.named(scale), probability)
            size = {"share": groups.share[k], "supported": groups.supported[k]}
            for name, values in found.items():
                rows[contrast, *_labels(groups.cuts, number), name] = size | values
    columns = [cut.covariate.name for cut in groups.cuts]
    index = pd.MultiIndex.from_tuples(rows, names=["contrast", *columns, "estimate"])
    whom = result.name if population == "target" else result.description.name
    heading = (
        f"{what_is_estimated(result, scale)} in {whom}, by {' and '.join(columns)}, "
        f"{100 * probability:g}% intervals"
    )
    notes = _notes(result, columns, has_raw=people is not None)
    return annotated(pd.DataFrame(list(rows.values()), index=index), heading, notes)


def _in_target(result: Result, target: Target | None, names: Sequence[str], bins: Any) -> _Groups:
    placement, model = result.placement, result.description.reference.columns
    points, drawn = placement.population.points, result.scenarios["total"].weights
    if target is None and (
        placement.population.error or not all(match_column(model, name) for name in names)
    ):
        raise BayesTransportError(
            f"by={listing(names)} needs the target's own table, which this result does not hold. "
            "Pass target=."
        )
    cuts, unfilled = _target_cuts(result, target, names, bins)
    columns = [cut.covariate.name for cut in cuts]

    def number(frame: pd.DataFrame) -> Integers:
        return _number(cuts, frame.assign(**{own: frame[name] for name, own in unfilled.items()}))

    if placement.population.error or unfilled or not set(columns) <= set(model):
        assert target is not None
        if drawn is not None:
            raise BayesTransportError(
                "This result's pilot updated the target's mix of the model's columns, and says "
                f"nothing of how it divides by {listing(columns)}. Give the pilot its covariates."
            )
        with quietly():
            placement = place(
                result.fit, target, result.request, Split((*columns, *unfilled), number)
            )
    else:
        placement = replace(placement, groups=number(points))
    shares = placement.population.shares.mean if drawn is None else drawn.mean(axis=0)
    numbers = np.unique(placement.groups[shares > 0])
    members = placement.groups == numbers[:, None]
    supported = (members & placement.supported) @ shares / (members @ shares)
    if result.is_restricted:
        members &= placement.supported
    moved = {"population": placement.population, "regions": placement.regions}
    means = {
        name: replace(result.scenarios[name], **moved).standardize(None, members).means[0]  # type: ignore[arg-type]
        for name in INTERVALS
    }
    return _Groups(cuts, numbers, members @ shares / (members @ shares).sum(), supported, means)


def _target_cuts(
    result: Result, target: Target | None, names: Sequence[str], bins: Any
) -> tuple[list[Cut], dict[str, str]]:
    """Each column's groups, and a second spelling for the model's columns that have blanks."""
    population, model = result.placement.population, result.description.reference.columns
    table = target.source if target and isinstance(target.source, Rows | Cells) else None
    others = [c for c in (table.columns if table else ()) if not match_column(model, c)]
    columns = list(dict.fromkeys(find_column([*model, *others], n, argument="by") for n in names))
    edges = checked_bins(bins, columns)
    cuts, unfilled = [], {}
    for column in columns:
        if table and (spelt := match_column(table.columns, column)):
            seen = _weight_by_value((b.frame[spelt], b.weight) for b in table.blocks([spelt]))
        else:
            seen = _weight_by_value([(population.points[column], population.shares.mean)])
        values = pd.Series(seen.index, name=column)
        with quietly():
            covariate = _as_placed(population.points[column]) if column in model else None
            cuts.append(Cut.learn(covariate or describe_covariate(values), seen, edges.get(column)))
        if column in model and len(cuts[-1].labels) - 1 in cuts[-1].positions(values.to_frame()):
            # Under another spelling, the column travels with its blanks beside the filled one.
            unfilled[f"{column} "] = column
    _require_few(cuts)
    return cuts, unfilled


def _in_trial(result: Result, names: Sequence[str], bins: Any) -> _Groups:
    reference, trial = result.description.reference, result.placement.trial
    points = _with_study_labels(result, trial.points)
    known = [c for c in points if c in (*reference.columns, result.description.roles.get("study"))]
    argument = "With population='trial' only the model's columns are known, and by"
    columns = list(dict.fromkeys(find_column(known, n, argument=argument) for n in names))
    edges, people = checked_bins(bins, columns), reference.counts.sum(axis=1)
    cuts = [
        Cut.learn(_as_placed(own), _weight_by_value([(own, people)]), edges.get(column))
        if (own := reference.patterns.get(column)) is not None
        else Cut.learn(
            _as_placed(points[column]),
            _weight_by_value([(points[column], trial.shares.mean)]),
            edges.get(column),
        )
        for column in columns
    ]
    _require_few(cuts)

    def number(frame: pd.DataFrame) -> Integers:
        return _number(cuts, _with_study_labels(result, frame))

    if trial.error:
        by_exposure = result.placement.by_exposure
        trial = place_trial(result.fit, result.request, by_exposure=by_exposure, segment=number)
    member = number(trial.points)
    numbers = np.unique(member)
    members = member == numbers[:, None]
    means = {"statistical": as_fitted(result, trial).standardize(None, members).means[0]}
    return _Groups(cuts, numbers, members @ trial.shares.mean, np.ones(len(numbers)), means)


def _with_study_labels(result: Result, frame: pd.DataFrame) -> pd.DataFrame:
    """The trial's rows with its `study` column, where they hold their study's position."""
    name = result.description.roles.get("study")
    if name is None or name in frame or STUDY not in frame:
        return frame
    studies = list(result.description.predictor.studies)
    return frame.assign(**{name: pd.Categorical.from_codes(frame[STUDY].astype(int), studies)})


def _as_placed(column: pd.Series) -> Covariate:
    is_factor = isinstance(column.dtype, pd.CategoricalDtype)
    return Covariate(str(column.name), levels_of(column) if is_factor else None)


def _weight_by_value(parts: Iterable[tuple[pd.Series, Floats]]) -> pd.Series:
    sums = [pd.Series(w, values.index).groupby(values, dropna=False).sum() for values, w in parts]
    return pd.concat(sums)


def _number(cuts: Sequence[Cut], frame: pd.DataFrame) -> Integers:
    positions = [cut.positions(frame) for cut in cuts]
    return np.asarray(np.ravel_multi_index(positions, [len(cut.labels) for cut in cuts]))


def _labels(cuts: Sequence[Cut], number: int) -> list[Label]:
    positions = np.unravel_index(number, [len(cut.labels) for cut in cuts])
    return [cut.labels[position] for cut, position in zip(cuts, positions, strict=True)]


def _require_few(cuts: Sequence[Cut]) -> None:
    if (count := np.prod([len(cut.labels) - 1 for cut in cuts], dtype=float)) > MAX_SUBGROUPS:
        columns = [cut.covariate.name for cut in cuts]
        raise BayesTransportError(
            f"by={listing(columns)} makes {count:,.0f} groups, past the limit of {MAX_SUBGROUPS}. "
            "Use fewer columns, merge levels, or give bins=."
        )


def _rows_at_hand(result: Result, evidence: Evidence | None) -> Participants | None:
    if evidence is None and result.fit.model is None:
        return None
    with quietly():
        people = result.fit.require_model(evidence, "A raw estimate").participants
    is_whole = np.isclose(people.count.sum(), result.description.reference.counts.sum())
    return people if is_whole and observed_means.is_observable(result.request.quantity) else None


def _raw(
    result: Result, people: Participants, signs: dict[int, float], scale: Scale, probability: float
) -> dict[str, float]:
    values = observed_means.observed_values(people, result.request.quantity)
    found = observed_means.average(
        people, values, observed_means.allocation_weights(people, signs), signs, scale
    )
    se, freedom = observed_means.sampling_error(people, found)
    # With nobody or everybody having the event, the outcomes say nothing of their own spread.
    return observed_means.interval(found.value, se or np.nan, freedom, scale, probability)


def _notes(result: Result, columns: Sequence[str], *, has_raw: bool) -> list[str]:
    reference, notes = result.description.reference, []
    study = match_column(columns, result.description.roles.get("study", STUDY))
    if outside := [column for column in columns if column not in (*reference.columns, study)]:
        notes.append(
            f"The model does not use {listing(outside)}. Those groups differ only through its own "
            "columns, so like effects are no evidence that it does not matter."
        )
    if has_raw:
        notes.append(
            "A raw estimate compares the group's own participants within study, with no pooling "
            "and no adjustment."
        )
    return notes
