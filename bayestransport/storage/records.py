"""Format 2: every record's fields, and the live attributes that they hold.

On the left of each `=` is the file's name, which never changes within a format. On the right is
the live attribute, which may. docs/stored-files.md says what each record means.
"""

import dataclasses
from dataclasses import replace
from typing import Any

from bayestransport.analysis.prediction.calibration import Groups
from bayestransport.analysis.prediction.performance import PredictionRisk
from bayestransport.core.lazy import Lazy
from bayestransport.effects.estimand import Estimand
from bayestransport.effects.quantities import all_quantities
from bayestransport.effects.quantities.expected import Expected, Layer, _Learnt
from bayestransport.effects.quantities.features import Features
from bayestransport.effects.quantities.residual_correction import Correction
from bayestransport.effects.request import Request
from bayestransport.effects.result import Result
from bayestransport.effects.standardize import Drawn, Scenario
from bayestransport.effects.target.preparation import PreparedTarget
from bayestransport.effects.updates.adherence import Adherence
from bayestransport.effects.updates.assumptions import Baseline, Unmeasured
from bayestransport.effects.updates.baseline import Anchor
from bayestransport.effects.updates.delta import Centring, Component
from bayestransport.effects.updates.uptake import Uptake
from bayestransport.evidence.life_table import LifeTable
from bayestransport.evidence.reference import Reference
from bayestransport.outcomes.survival.hazard import Parametric, Timeline
from bayestransport.populations import shares
from bayestransport.populations.inputs.replicates import ReplicateScales
from bayestransport.populations.inputs.survey import Replication
from bayestransport.populations.population import Population
from bayestransport.populations.support.account import Support
from bayestransport.regression.description import Description
from bayestransport.regression.diagram.domains import Domain
from bayestransport.regression.diagram.mediation import Mediation
from bayestransport.regression.fitting import Fit
from bayestransport.regression.missing import MissingData
from bayestransport.regression.posterior.diagnostics import Diagnostics
from bayestransport.regression.posterior.draws import Draws
from bayestransport.regression.priors.defaults import PriorScale
from bayestransport.regression.priors.shrinkage import Shrinkage
from bayestransport.regression.priors.stated import Prior, Priors
from bayestransport.regression.structure.coefficients import Block, Parameter
from bayestransport.regression.structure.derived import Curve, Multiplier, Product, RiskScore
from bayestransport.regression.structure.group_means import GroupMeans
from bayestransport.regression.structure.predictor import Predictor
from bayestransport.regression.structure.terms import Factor, Grouping, Term
from bayestransport.regression.uptake.first_stage import Basis, FirstStage
from bayestransport.storage.layout import Layout, Layouts
from bayestransport.storage.plain import Record, Records, require_names
from bayestransport.tables.columns import Covariate

type Subject = Fit | Result | PredictionRisk

_MODEL = (
    Layout(
        "model",
        Description,
        "name outcome treatment better roles arguments measured domains observational warnings",
        inner={"outcome_model": Predictor, "prior_scale": PriorScale},
        family="family_name",
        link="prior_scale.link",
        outcome_centre="prior_scale.centre",
        outcome_within_sd="prior_scale.within_sd",
        outcome_total_sd="prior_scale.total_sd",
        outcome_sign="prior_scale.side",
        outcome_signature="prior_scale.signature",
        arms="outcome_model.arms",
        studies="outcome_model.studies",
        terms="outcome_model.terms",
        groupings="outcome_model.groupings",
        blocks="outcome_model.blocks",
        hyperparameters="outcome_model.scales",
        derived_terms="outcome_model.derived",
        family_parameters="nuisances",
        variance_terms="noise_terms",
        outcome_settings="outcome_settings",
        arms_by_study="study_arms",
        has_rows_by_study="study_has_rows",
        # From here on, the `trial` record.
        participants="reference",
        people_by_study="study_counts",
        exposure="exposure",
        donors="donors",
        donors_by_study="donor_counts",
        mediators="mediation",
        dropped="dropped",
        missing_data="missing",
        fingerprint="digest",
    ),
    Layout("term", Term, "factors centre", sd="spread", lower_terms="lower", projection="overlap"),
    Layout("factor", Factor, "levels centre", expression="text", transforms="state"),
    Layout("grouping", Grouping, "cells"),
    Layout(
        "block",
        Block,
        "labels coding mean sd prior is_default indexed part shrinkage group_means "
        "by_label is_unpooled",
        variable="kind",
        term="source",
        hyperparameter="scale",
    ),
    Layout("group_means", GroupMeans, "means root term", variable="kind", grouping="source"),
    Layout("shrinkage", Shrinkage, "typical floor"),
    Layout("curve", Curve, "term unit knots weights"),
    Layout("product", Product, "terms labels units", projection="overlap"),
    Layout("risk_score", RiskScore, "slopes curves"),
    Layout("multiplier", Multiplier, "slopes curves mean beyond_line"),
    Layout("parameter", Parameter, "name meaning prior is_default by_arm typical"),
    Layout("prior", Prior, "parameters", distribution="name"),
    Layout(
        "priors",
        Priors,
        "intercept effect prognostic modifiers modifier_width "
        "subgroup_sd study_sd baseline_sd cluster_sd terms",
    ),
    Layout("piecewise_hazard", Timeline, "basis follow_up events", cut_points="starts"),
    Layout(
        "parametric_hazard",
        Parametric,
        "basis follow_up events form centre spread",
        cut_points="starts",
    ),
    Layout("domain", Domain, "study selection is_used reason"),
)

_TRIAL_FIELDS = (
    "participants",
    "people_by_study",
    "exposure",
    "donors",
    "donors_by_study",
    "mediators",
    "dropped",
    "missing_data",
    "fingerprint",
)
_TRIAL = (
    Layout(
        "sample",
        Reference,
        "covariates patterns arms modifiers published study_level sampled",
        people="counts",
        subgroups="cells",
    ),
    Layout("missing_data", MissingData, "flow imputations", without_outcome="unobserved"),
    Layout("covariate", Covariate, "name levels"),
    Layout(
        "mediators",
        Mediation,
        "given reason is_complete first_stage",
        names="columns",
        sample="trial",
    ),
    Layout("first_stage", FirstStage, "basis slopes by_study spread"),
    Layout("first_stage_basis", Basis, "numbers levels"),
)

_FIT = (
    Layout(
        "fit",
        Fit,
        "draws diagnostics seed is_synthetic other_visits",
        warnings="cautions",
        unsaved="description model",
    ),
    Layout("draws", Draws, "chains coefficients parameters statistics", optional="unshrunk"),
    Layout(
        "diagnostics",
        Diagnostics,
        "engine draws r_hat ess_bulk ess_tail divergences weight_ess pareto_k problems",
        engine_choice="choice",
    ),
)

_TARGET = (
    Layout(
        "target",
        PreparedTarget,
        "population support study given open_path warnings donor_studies by_exposure groups "
        "is_synthetic",
        inner={"lazy_trial": Lazy},
        unsaved="lazy_trial.compute",
        trial_population="lazy_trial.value",
        unsupported_reasons="reasons",
        conditions="regions",
        whole="within",
    ),
    Layout(
        "population",
        Population,
        "name size points shares segments filled notes warnings",
        compression_error="error",
        fingerprint="digest",
    ),
    Layout("known_shares", shares.ExactShares, "mean"),
    Layout("withheld_shares", shares.WithheldShares, "mean"),
    Layout("bootstrap_shares", shares.GammaShares, "mean shape"),
    Layout("survey_shares", shares.SurveyShares, "mean replication", unit_totals="totals"),
    Layout(
        "strata",
        Replication,
        units_by_stratum="sizes",
        unsampled_fraction="unsampled",
        lonely_shares="shares",
    ),
    Layout("replicate_weights", ReplicateScales, "scales"),
    Layout("compressed_shares", shares.ThinnedShares, "mean shape", variation="spreads"),
    Layout(
        "compressed_survey_shares",
        shares.ThinnedSurveyShares,
        "mean replication",
        variation="spreads",
        unit_totals="totals",
    ),
    Layout("share_variation", shares.Spread, "start loadings unit_totals"),
    Layout("split_shares", shares.FilledShares, "base parent fraction varied replicates"),
    Layout(
        "support",
        Support,
        "unsupported_share unsupported balance overlap ess trial_size scores concerns evidence "
        "influence is_decided_by_unsupported",
    ),
)

_RESULT = (
    Layout(
        "result",
        Result,
        inner={"estimand": Estimand, "estimand.request": Request},
        pilot_check="estimand.pilot_check",
        quantity="estimand.request.quantity",
        unmeasured="estimand.request.unmeasured",
        unsupported="estimand.request.unsupported",
        baseline="estimand.request.baseline",
        adherence="estimand.request.adherence",
        uptake="estimand.request.uptake",
        has_pilot="estimand.request.has_pilot",
        sites="estimand.request.sites",
        seed="estimand.request.seed",
        arm_means="estimand.means",
        intervals="estimand.scenarios",
        benefit_bounds="chances",
        warnings="estimand.cautions",
        unsaved="estimand.fit estimand.prepared estimand.target estimand.request.pilot",
    ),
    Layout(
        "interval",
        Scenario,
        "delta study uptake",
        updated_draws="draws",
        updated_shares="weights",
        new_levels="learnt",
        baseline="anchor",
        whole="within",
        unsaved="description population regions quantity seed",
    ),
    Layout("uptake_draws", Uptake, "share"),
    Layout("delta_draws", Drawn, "component scores"),
    Layout(
        "delta",
        Component,
        "name origin on scale prior loading where times sites statistical centring part",
        between_studies="between",
    ),
    Layout("centring", Centring, "link knee variance offset", optional="tilt"),
    Layout("baseline_draws", Anchor, "arm quantity observed", carry="carried"),
    Layout("unmeasured", Unmeasured, "name prior on arm where scale times"),
    Layout("baseline", Baseline, "events n mean se arm carry"),
    Layout("adherence", Adherence, "table amounts are_shares n"),
    # A quantity's fields are stored under their own names, unless it holds a user's function.
    *(
        Layout(kind, cls, " ".join(item.name for item in dataclasses.fields(cls)))
        for kind, cls in all_quantities().items()
        if not cls.runs_code
    ),
    Layout("life_table", LifeTable, "ages rates by levels start"),
    Layout(
        "expected", Expected, "name empirical layer", fitted="learnt", unsaved="function evidence"
    ),
    Layout("layer", Layer, "deductible limit"),
    Layout("fitted_expectation", _Learnt, "bounds correction warnings", fingerprint="digest"),
    Layout("residual_regression", Correction, "features coefficients"),
    Layout("features", Features, "covariates cells knots products"),
)

_PREDICTION = (
    Layout(
        "prediction",
        PredictionRisk,
        "title estimates shares changes pilot_groups support is_restricted seed notes warnings "
        "target_size",
        calibration="curves",
    ),
    Layout("calibration_groups", Groups, "labels share cases predicted observed"),
)

LAYOUTS = Layouts([*_MODEL, *_TRIAL, *_FIT, *_TARGET, *_RESULT, *_PREDICTION])


def to_records(subject: Subject) -> Records:
    if isinstance(subject, PredictionRisk):
        return {"prediction": LAYOUTS.plain(subject)}
    if isinstance(subject, Result):
        estimand = subject.estimand
        scenarios = {name: _detached(s, estimand) for name, s in estimand.scenarios.items()}
        return to_records(subject.fit) | {
            "target": LAYOUTS.plain(estimand.prepared),
            "result": LAYOUTS.plain(
                Result(replace(estimand, scenarios=scenarios), subject.chances)
            ),
        }
    model = LAYOUTS.plain(subject.description)
    trial = Record("trial", {name: model.fields.pop(name) for name in _TRIAL_FIELDS})
    fit = LAYOUTS.plain(replace(subject, other_visits=()))
    fit.fields["other_visits"] = tuple(map(to_records, subject.other_visits))
    return {"model": model, "trial": trial, "fit": fit}


def from_records(records: Records) -> Subject:
    names = ["prediction"] if "prediction" in records else ["model", "trial", "fit"]
    require_names(records, [*names, "target", "result"] if "result" in records else names, "it")
    for name, record in records.items():
        require_names([record.kind], [name], f"the group {name!r}")
    if "prediction" in records:
        risk: PredictionRisk = LAYOUTS.live(records["prediction"])
        return risk
    require_names(records["trial"].fields, _TRIAL_FIELDS, "a 'trial' record")
    model = Record("model", records["model"].fields | records["trial"].fields)
    fields = records["fit"].fields
    require_names(fields, LAYOUTS.by_kind["fit"].attributes, "a 'fit' record")
    fit: Fit = replace(
        LAYOUTS.live(Record("fit", fields | {"other_visits": ()})),
        description=LAYOUTS.live(model),
        other_visits=tuple(map(from_records, fields["other_visits"])),
    )
    if "result" not in records:
        return fit
    prepared = LAYOUTS.live(records["target"])
    result: Result = LAYOUTS.live(records["result"])
    return Result(replace(result.estimand, fit=fit).over(fit, prepared), result.chances)


def _detached(scenario: Any, estimand: Estimand) -> Any:
    """A scenario holds draws of its own only where a pilot has updated the fit's."""
    is_derived = estimand.is_paired or scenario.draws is estimand.fit.draws
    return replace(
        scenario,
        draws=None if is_derived else scenario.draws,
        within=scenario.within and _detached(scenario.within, estimand),
    )
