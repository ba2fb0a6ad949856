"""A target made ready for one fit: found admissible, reduced to points, and judged for support."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.lazy import Lazy
from bayestransport.core.threads import one_blas_thread
from bayestransport.effects.linear_predictor import STUDY, in_each_arm, study_of
from bayestransport.effects.quantities.quantity import Posterior, Quantity
from bayestransport.effects.request import Request
from bayestransport.effects.target.admissibility import admissible_plan
from bayestransport.effects.target.head_to_head import DESIGN, designs
from bayestransport.effects.target.own_studies import StudyColumn
from bayestransport.effects.target.segments import Segments
from bayestransport.effects.updates.delta import NEW_STUDY
from bayestransport.effects.updates.route import route_of
from bayestransport.populations.compression import Probe
from bayestransport.populations.inputs.cells import Cells
from bayestransport.populations.inputs.reading import TargetReader
from bayestransport.populations.inputs.rows import Rows
from bayestransport.populations.population import Population
from bayestransport.populations.resolve import resolve, sample_rows
from bayestransport.populations.support.account import Support
from bayestransport.populations.support.regions import SUPPORTED
from bayestransport.populations.support.rule import SupportRule, learn_support
from bayestransport.populations.target import Target
from bayestransport.regression.description import Description
from bayestransport.regression.fitting import Fit
from bayestransport.tables.formulas.expressions import columns_in
from bayestransport.tables.labels import Label, find_label

_PROBES = 256
_TRIALS: WeakKeyDictionary[Fit, tuple[object, Population]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Split:
    """Groups of the target whose own averages are wanted: `number` gives each row's, from 0.

    `whole` is the undivided target, whose support and trial stand. With `exact`, every pattern is
    kept, which is quicker than compressing each of very many groups.
    """

    columns: tuple[str, ...]
    number: Callable[[pd.DataFrame], Integers]
    whole: "PreparedTarget"
    exact: bool = False


@dataclass(frozen=True, eq=False)
class PreparedTarget:
    """The target's points, and the trial's, which lie in their own studies.

    Attributes
    ----------
    reasons
        Why each point is unsupported; 0 where it is supported.
    regions
        For each condition, the unsupported part and any new study, 1 at the points that it covers.
    groups
        Each point's group under a `Split`, otherwise 0.
    given
        The columns taken from the target.
    open_path
        Why the diagram does not license the analysis, where the user has let it go on.
    within
        The whole target, where this is one profile in it.
    donor_studies
        The studies from which absent columns were filled in, if not all.
    by_exposure
        Whether shares, the trial's too, are of exposure and not of people.
    is_synthetic
        Whether the points only stand in for the target's people, as in a stored file.
    """

    population: Population
    lazy_trial: Lazy[Population]
    reasons: Integers
    regions: dict[str, Floats]
    groups: Integers
    support: Support
    study: int | None
    given: tuple[str, ...]
    open_path: str
    warnings: tuple[str, ...]
    within: "PreparedTarget | None" = None
    donor_studies: tuple[Label, ...] = ()
    by_exposure: bool = False
    is_synthetic: bool = False

    @property
    def trial(self) -> Population:
        return self.lazy_trial.value

    @property
    def supported(self) -> np.ndarray:
        return np.asarray(self.reasons == SUPPORTED)


@one_blas_thread()
def prepare_target(
    fit: Fit, target: Target, request: Request, split: Split | None = None
) -> PreparedTarget:
    description, conditions = fit.description, request.conditions
    informants, columns = description.informants, description.reference.columns
    plan = admissible_plan(description, target, request)
    study, by_study = study_position(description, target), StudyColumn.of(description, target)
    filling = plan.filling(columns)
    filling["reader"] = TargetReader(target, plan.donors, extra=(), **filling)
    rule = learn_support(informants, *sample_rows(target, plan.donors, **filling), columns=columns)
    if split is not None and _lost_its_leeway(split.whole, rule):
        rule = rule.without_leeway(informants.reference)

    def group(frame: pd.DataFrame) -> Integers:
        number = np.zeros(len(frame), dtype=np.int64) if split is None else split.number(frame)
        if by_study is not None:
            number = 2 * number + (by_study.positions(frame) < 0)
        return number

    segments = Segments(informants, rule, conditions, group)
    known = dict.fromkeys([*columns, *target.columns])
    wanted = [c for text in conditions for c in columns_in(text, known)]
    if by_study is not None:
        wanted.append(by_study.name)
    extra = [
        c for c in dict.fromkeys([*wanted, *(split.columns if split else ())]) if c not in columns
    ]
    probe, mediate = _through_mediators(fit, request, study, by_study, in_target=True)
    if by_study is not None:
        probe = by_study.probing(probe)
    population = resolve(
        target,
        plan.donors,
        probe=None if split and split.exact else probe,
        segment=segments,
        extra=extra,
        seed=request.seed,
        is_dear=request.quantity.is_dear(description),
        **filling,
    )
    if split is not None:
        support = split.whole.support
    else:
        has_answer = fit.diagnostics.engine != "prior"
        population, support = segments.judged(population, target, probe if has_answer else None)
    population = mediate(_with_shape(population, target, description, probe, request.seed))
    reasons, regions, groups = segments.read(population)
    if by_study is not None:
        (population, study), groups = by_study.locate(population), groups >> 1
    if STUDY in population.points:
        regions[NEW_STUDY] = (population.points[STUDY].to_numpy() < 0).astype(float)
    regions |= route_of(description).regions(population.points)
    by_exposure = isinstance(target.source, Rows) and bool(target.source.exposure)
    trial = Lazy(partial(_shared_trial, fit, request, by_exposure))
    return PreparedTarget(
        population=population,
        lazy_trial=split.whole.lazy_trial if split else trial,
        reasons=reasons,
        regions=regions,
        groups=groups,
        support=support,
        study=study,
        given=plan.given,
        open_path=plan.open_path,
        warnings=population.warnings,
        donor_studies=plan.studies,
        by_exposure=split.whole.by_exposure if split else by_exposure,
    )


def _lost_its_leeway(whole: PreparedTarget, rule: SupportRule) -> bool:
    """Whether `assess_support` refused some of the whole target's points that the rule allows."""
    refused = whole.population.points[~whole.supported]
    return bool(len(refused) and (rule.reasons(refused) == SUPPORTED).any())


def with_trial_of(prepared: PreparedTarget, fit: Fit, request: Request) -> PreparedTarget:
    """The same target beside another fit's participants."""
    trial = Lazy(partial(_shared_trial, fit, request, prepared.by_exposure))
    return replace(prepared, lazy_trial=trial)


def _shared_trial(fit: Fit, request: Request, by_exposure: bool) -> Population:
    """The trial's points, made once for a run of targets."""
    key, (last, trial) = (
        (request.quantity, request.seed, by_exposure),
        _TRIALS.get(fit, (None, None)),
    )
    if trial is None or request.quantity.runs_code or key != last:
        trial = prepare_trial(fit, request, by_exposure=by_exposure)
        _TRIALS[fit] = key, trial
    return trial


def _with_shape(
    population: Population, target: Target, description: Description, probe: Probe, seed: int
) -> Population:
    """With doubt about a summarised target's shape, where curves or products rest on it."""
    if isinstance(target.source, Rows | Cells) or not description.outcome_model.may_curve:
        return population
    from bayestransport.populations.summaries.shape import with_unknown_shape

    return with_unknown_shape(population, target.source, probe, seed)


def study_position(description: Description, target: Target) -> int | None:
    """Which of the studies the target is, if it is one."""
    studies = description.studies
    return None if target.study is None else find_label(target.study, studies, argument="study")


def prepare_trial(
    fit: Fit,
    request: Request,
    *,
    by_exposure: bool = False,
    in_own_studies: bool = True,
    segment: Callable[[pd.DataFrame], Integers] | None = None,
) -> Population:
    """The trial's own participants, or their exposure where that was recorded and is asked for."""
    description, reference = fit.description, fit.description.reference
    frame, people = reference.patterns, reference.counts.sum(axis=1)
    weights = description.exposure if by_exposure and description.exposure is not None else people
    labels = {}
    studies = np.arange(len(description.studies))
    # Published effects give their studies no level of their own.
    if in_own_studies and len(studies) > 1 and not description.contrast_scale:
        labels[STUDY] = studies
    if in_own_studies and (network := designs(description)) is not None:
        labels[DESIGN], segment = network[1], partial(_by_design, segment, len(network[0]))
    if labels:
        counts = description.study_counts.tocoo()
        frame = frame.iloc[counts.col].reset_index(drop=True)
        frame = frame.assign(**{name: values[counts.row] for name, values in labels.items()})
        weights = (
            weights[counts.col] * counts.data / np.bincount(counts.col, counts.data)[counts.col]
        )
    own = Target(Cells(frame, weights / weights.sum(), None), "study", description.name, None)
    probe, mediate = _through_mediators(fit, request, None, None, in_target=False)
    population = resolve(
        own,
        reference,
        probe=probe,
        segment=segment,
        extra=[*labels],
        seed=request.seed,
        is_dear=request.quantity.is_dear(description),
    )
    return mediate(population)


def _by_design(
    segment: Callable[[pd.DataFrame], Integers] | None, count: int, rows: pd.DataFrame
) -> Integers:
    """Segments that also keep apart the studies with different sets of arms."""
    design = rows[DESIGN].to_numpy(dtype=np.int64)
    return np.asarray(design if segment is None else segment(rows) * count + design)


def _through_mediators(
    fit: Fit, request: Request, study: int | None, by_study: StudyColumn | None, *, in_target: bool
) -> tuple[Probe, Callable[[Population], Population]]:
    """The probe, and what splits a population's points over any mediators."""
    probe = make_probe(fit, request.quantity, study)
    where = by_study.positions if by_study else partial(study_of, study=study)
    adherence = request.adherence if in_target else None
    splitter = route_of(fit.description).splitter(adherence, request.seed, where, random=in_target)
    return splitter.averaging(probe), splitter.split


def make_probe(fit: Fit, quantity: Quantity, study: int | None) -> Probe:
    """The quantity under a few draws, to which a large target's points are calibrated."""
    description = fit.description
    chosen = fit.draws.take(np.linspace(0, len(fit.draws) - 1, _PROBES).astype(np.int64))
    # Odd draws are shifted, so that the points stay accurate under delta and a new baseline.
    rng, odd = np.random.default_rng(0), (np.arange(_PROBES) % 2)[:, None]
    width = description.prior_scale.width
    moves = 2 * width("delta_baseline") * rng.standard_normal((_PROBES, 1))
    moves = odd * (
        moves + 2 * width("delta_effect") * rng.standard_normal((_PROBES, len(description.arms)))
    )

    def probe(frame: pd.DataFrame, rows: slice) -> Floats:
        model, own = description.outcome_model, study_of(frame, study)
        posterior = Posterior.of(description, chosen.take(rows), own)
        etas = model.predict(in_each_arm(model, frame), own, posterior)
        etas = [eta + moves[rows, arm, None] for arm, eta in enumerate(etas)]
        means = [quantity.of_arm(posterior, frame, etas, arm) for arm in range(len(etas))]
        return np.stack(means, axis=1).transpose(2, 0, 1)

    return probe
