"""The upgrade from format 1, which release 0.1 wrote, to the records of format 2.

It works on plain values and imports no live class, so no change to the code can alter it. Format 1
is tagged JSON, whose arrays lie end to end in one variable of floats and one of integers.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestransport.storage.plain import Record, Records, require_names

# For each tag: the record that it becomes, and its fields. `new=old` renames one. A tag with no
# record is merged into its owner, and `-` drops what another record holds.
_TAGS = {
    "description": "model: name outcome treatment better roles arguments measured domains "
    "observational warnings family=family_name contrast_scale=only_scale predictor yardstick "
    "family_parameters=nuisances variance_terms=noise_terms baseline_hazard=timeline "
    "participants=reference people_by_study=study_counts exposure donors "
    "donors_by_study=donor_counts mediators=mediation dropped fingerprint=digest",
    "yardstick": ": link outcome_centre=centre outcome_within_sd=within_sd "
    "outcome_total_sd=total_sd",
    "predictor": ": arms studies terms groupings blocks hyperparameters=scales allocation "
    "row_allocation",
    "term": "term: factors centre sd=spread lower_terms=lower projection=overlap",
    "factor": "factor: levels centre expression=text transforms=state",
    "grouping": "grouping: cells",
    "block": "block: labels coding mean sd prior is_default indexed variable=kind term=source "
    "hyperparameter=scale",
    "parameter": "parameter: name meaning prior is_default by_arm typical",
    "prior": "prior: parameters distribution=name",
    "priors": "priors: intercept effect prognostic modifiers subgroup_sd study_sd baseline_sd "
    "cluster_sd terms",
    "timeline": "piecewise_hazard: basis follow_up cut_points=starts",
    "domain": "domain: study selection is_used reason",
    "reference": "sample: covariates patterns arms modifiers published study_level people=counts "
    "subgroups=cells",
    "covariate": "covariate: name levels",
    "mediation": "mediators: given reason names=columns sample=trial",
    "fit": "fit: description draws diagnostics seed warnings=cautions",
    "draws": "draws: chains coefficients parameters statistics",
    "diagnostics": "diagnostics: engine draws r_hat ess_bulk ess_tail divergences weight_ess "
    "pareto_k problems engine_choice=choice",
    "placement": "target: population support study given open_path warnings donor_studies "
    "by_exposure groups trial_population=trial unsupported_reasons=reasons conditions=regions "
    "whole=within",
    "population": "population: name size points shares segments filled notes warnings "
    "compression_error=error fingerprint=digest",
    "exact_shares": "known_shares: mean",
    "gamma_shares": "bootstrap_shares: mean shape",
    "survey_shares": "survey_shares: mean replication unit_totals=totals",
    "replication": "strata: units_by_stratum=sizes",
    "thinned_shares": "compressed_shares: mean shape variation=spreads",
    "thinned_survey_shares": "compressed_survey_shares: mean replication unit_totals=totals "
    "variation=spreads",
    "spread": "share_variation: start loadings unit_totals",
    "filled_shares": "split_shares: base parent fraction varied replicates",
    "support": "support: unsupported_share unsupported balance overlap ess trial_size scores "
    "concerns",
    "result": "result: fit request placement pilot_check arm_means=means intervals=scenarios "
    "benefit_bounds=chances warnings=cautions",
    "request": ": quantity unmeasured unsupported baseline adherence has_pilot sites seed",
    "scenario": "interval: delta study updated_draws=draws updated_shares=weights "
    "new_levels=learnt baseline=anchor whole=within -=description -=population -=regions "
    "-=quantity -=seed",
    "drawn_component": "delta_draws: component scores",
    "component": "delta: name origin on scale prior loading where times sites statistical "
    "between_studies=between",
    "anchor": "baseline_draws: arm quantity observed carry=carried",
    "unmeasured": "unmeasured: name prior on arm where scale times",
    "baseline": "baseline: events n mean se arm carry",
    "adherence": "adherence: table amounts are_shares n",
    "mean": "mean:",
    "survival_at": "survival_at: time extrapolate",
    "restricted_mean": "restricted_mean: time extrapolate",
    "expected": "expected: name empirical layer fitted=learnt",
    "layer": "layer: deductible limit",
    "learnt": "fitted_expectation: bounds correction warnings fingerprint=digest",
    "correction": "residual_regression: features coefficients",
    "features": "features: covariates cells knots products",
}

# For each record, the fields that format 1 lacked, with the values that say what it did.
_ADDED: dict[str, dict[str, Any]] = {
    "model": {
        "derived_terms": {},
        "outcome_sign": 0,
        "outcome_signature": 0,
        "arms_by_study": None,
        "has_rows_by_study": None,
    },
    "trial": {"missing_data": None},
    "support": {"evidence": "", "influence": 0.0, "is_decided_by_unsupported": False},
    "strata": {"unsampled_fraction": 1.0, "lonely_shares": 0.0},
    "sample": {"sampled": None},
    "piecewise_hazard": {"events": None},
    "survival_at": dict.fromkeys(("waning", "background", "per_year")),
    "restricted_mean": dict.fromkeys(("waning", "background", "per_year")) | {"discount": 0.0},
    "mediators": {"is_complete": False, "first_stage": None},
    "result": {"uptake": None},
    "interval": {"uptake": None},
    "fit": {"is_synthetic": False, "other_visits": ()},
    "target": {"is_synthetic": False},
    "block": {
        "part": "",
        "shrinkage": None,
        "group_means": None,
        "by_label": None,
        "is_unpooled": False,
    },
    "priors": {"modifier_width": None},
    "delta": {"part": "", "centring": None},
}
# The same for the arguments of `Model`.
_ADDED_ARGUMENTS = {"flexible": False}


def upgrade(attrs: Mapping[Any, Any], packed: Mapping[str, np.ndarray]) -> Records:
    """From the attributes and variables of a file's `bayestransport` group."""
    hashed = hashlib.sha256(attrs["description"].encode())
    for name, dtype in (("floats", "<f8"), ("integers", "<i8")):
        hashed.update(np.ascontiguousarray(packed[name], dtype=dtype).data)
    if hashed.hexdigest() != attrs["checksum"]:
        raise ValueError("the checksum differs")
    top = _plain(json.loads(attrs["description"]), packed)
    fit = top.fields.pop("fit") if top.kind == "result" else top
    model = fit.fields.pop("description")
    model.fields["arguments"] |= _ADDED_ARGUMENTS
    model.fields["outcome_settings"] = _outcome_settings(model.fields)
    _move_allocation(model.fields)
    names = "participants people_by_study exposure donors donors_by_study mediators dropped"
    trial = {name: model.fields.pop(name) for name in [*names.split(), "fingerprint"]}
    records = {"model": model, "trial": _record("trial", trial), "fit": fit}
    if top is fit:
        return records
    for interval in top.fields["intervals"].values():
        while interval is not None and not top.fields["has_pilot"]:
            interval.fields["updated_draws"] = None
            interval = interval.fields["whole"]
    return records | {"target": top.fields.pop("placement"), "result": top}


def _outcome_settings(model: dict[str, Any]) -> dict[str, Any]:
    scale, intervals = model.pop("contrast_scale"), model.pop("baseline_hazard")
    if intervals is None:
        return {} if scale is None else {"scale": scale}
    # A test chose this, where the user had not. A refit must make the same model.
    proportional = all(b.fields["variable"] != "arm_hazard_shape" for b in model["blocks"])
    if not proportional:
        model["arguments"]["proportional"] = False
    return {"proportional": proportional, "intervals": intervals}


def _move_allocation(model: dict[str, Any]) -> None:
    """Format 1 kept the studies' allocation beside the blocks that multiply it."""
    shares = {
        "allocation": model.pop("allocation"),
        "allocation_slope": model.pop("row_allocation"),
    }
    for block in (each.fields for each in model["blocks"]):
        if (means := shares.get(block["variable"])) is not None:
            root = None if block["term"] else means / np.sqrt(len(means))
            own = {"means": means, "root": root, "term": block["term"], "grouping": ""}
            block["group_means"] = Record("group_means", own | {"variable": "study_intercept"})


def _record(kind: str, fields: dict[str, Any]) -> Record:
    return Record(kind, fields | _ADDED.get(kind, {}))


def _plain(node: Any, packed: Mapping[str, np.ndarray]) -> Any:
    if isinstance(node, list):
        return tuple(_plain(item, packed) for item in node)
    if not isinstance(node, dict):
        return node
    if node["is"] == "object":
        return _renamed(node["tag"], {n: _plain(v, packed) for n, v in node["fields"].items()})
    part = {key: _plain(value, packed) for key, value in node.items() if key != "is"}
    match node["is"]:
        case "tuple":
            return part["items"]
        case "dict":
            return dict(part["items"])
        case "array":
            values = packed[part["in"]][part["start"] :][: int(np.prod(part["shape"]))]
            return values.reshape(part["shape"]).astype(part["type"], copy=False)
        case "labels":
            return Record("labels", {"labels": part["items"]})
        case "factor":
            return Record("categorical", part)
        case "sparse":
            parts = dict(zip(("data", "indices", "indptr"), part["parts"], strict=True))
            return Record("sparse", parts | {"shape": part["shape"]})
    return Record("table", part | {"columns": dict(part["columns"])})


def _renamed(tag: str, old: dict[str, Any]) -> Record:
    kind, _, listed = _TAGS[tag].partition(":")
    new_names = {pair.split("=")[-1]: pair.split("=")[0] for pair in listed.split()}
    require_names(old, new_names, f"a {tag!r} record")
    fields: dict[str, Any] = {}
    for name, value in old.items():
        if isinstance(value, Record) and not value.kind:
            fields |= value.fields
        elif new_names[name] != "-":
            fields[new_names[name]] = value
    return _record(kind, fields)
