"""By default a stored file holds nobody's record, and still answers."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayestransport as bt
from bayestransport.storage.privacy.synthetic import synthesize
from tests.harbor import harbor_fit
from tests.reporting import kinds
from tests.reporting.commands import invoke

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")
LABELS = ("Orkney", "Shetland", "St Kilda", "MRN0", "NHS0")


def people(size, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"age": rng.normal(55 + shift, 10, size), "cost": rng.lognormal(size=size)})
    rows["site"] = rng.choice(["Fife", "Moray", "Angus"], size)
    rows["arm"] = np.arange(size) % 2
    eta = (rows["age"] - 55) / 20 * (1 + rows["arm"]) + (rows["site"] == "Fife") * rows["arm"]
    rows["y"], rows["time"] = eta + rng.normal(size=size), rng.exponential(np.exp(-eta / 2))
    return rows.assign(event=rng.random(size) < 0.8, study=rng.choice(["north", "south"], size))


def trial_rows():
    rows = people(400, 0).assign(id=[f"MRN{k // 4:04}" for k in range(0, 800, 2)])
    rows.loc[:1, "site"], rows.loc[2:5, "study"], rows.loc[9, "y"] = "Orkney", "St Kilda", 987.654
    return rows


def target_rows():
    rows = people(300, 1, shift=3).assign(nhs=[f"NHS{k:04}" for k in range(300)])
    rows.loc[0, "site"], rows.loc[1, "age"] = "Shetland", 143.217
    return rows[["age", "cost", "site", "nhs"]]


def trial(**roles):
    rows = trial_rows()
    rows = rows if roles.pop("slip", False) else rows.drop(index=9)
    return bt.Trial(rows, **{"outcome": "y", "treatment": "arm"} | roles)


def fitted(evidence, **terms):
    model = bt.Model(evidence, **{"modifiers": ["age", "site"]} | terms)
    return bt.fit(model, seed=1, draws=250, progress=False)


def target():
    return bt.Target.from_rows(target_rows())


@cache
def result(kind):
    options = {"unsupported": "extrapolate"}
    match kind:
        case "spline":
            fit = fitted(trial(slip=True), prognostic="bs(cost, df=4)")
        case "survival":
            fit = fitted(trial(outcome="time", event="event"), flexible=False)
            options["quantity"] = bt.SurvivalAt(1)
        case "clusters":
            fit = fitted(trial(cluster="id"), flexible=False)
        case "received":
            rows = trial_rows().drop(index=9).assign(took=lambda f: f["arm"] * f["event"])
            fit = fitted(bt.Trial(rows, outcome="y", treatment="arm", received="took"))
        case "two parts":
            rows = trial_rows().drop(index=9).assign(paid=lambda f: f["time"] * f["event"])
            fit = fitted(bt.Trial(rows, outcome="paid", treatment="arm", family="hurdle_gamma"))
        case "studies":
            fit = fitted(trial(study="study"))
            options["unmeasured"] = bt.Unmeasured("own", 0.1, where="nhs != 'x'")
        case "expected":
            diagram = "S -> age -> y; S -> cost -> age; S -> site -> y; arm -> y"
            fit = fitted(trial(), diagram=diagram, flexible=False)
            options["quantity"] = bt.Expected(bt.Layer(limit=2), empirical=True)
    return bt.transport(fit, target(), **options)


def found_in(path):
    """The inputs' values and labels that the file's bytes hold, in binary or as text."""
    content = path.read_bytes()
    tree = xr.load_datatree(path)
    text = " ".join(str(node.attrs) for node in tree.subtree)
    values = [trial_rows()[["age", "cost", "y", "time"]], target_rows()[["age", "cost"]]]
    values = np.concatenate([table.to_numpy().ravel() for table in values])
    at_any_byte = np.ndarray(len(content) - 7, np.uint64, content, strides=1)
    are_held = np.isin(values.view(np.uint64), at_any_byte)
    numerals = " ".join(set(re.findall(r"[-\d.]+", text)))
    each = zip(values, are_held, strict=True)
    found = [v for v, is_held in each if is_held or f"{v:.9f}"[:-1].rstrip("0") in numerals]
    return found + [label for label in LABELS if label.encode() in content]


@pytest.mark.parametrize(
    "kind", ["spline", "survival", "clusters", "studies", "expected", "received", "two parts"]
)
def test_no_value_or_label_is_in_the_bytes_and_the_answer_is_unchanged(kind, tmp_path):
    live, path = result(kind), tmp_path / "result.nc"
    live.save(path)
    assert found_in(path) == []
    loaded = bt.load(path)
    xr.testing.assert_identical(loaded.effect(), live.effect())
    pd.testing.assert_frame_equal(
        loaded.summary().select_dtypes("number"), live.summary().select_dtypes("number")
    )


def test_what_is_computed_on_a_synthetic_target_barely_moves(tmp_path):
    new = bt.Target.from_rows(people(200, 2, shift=3)[["age", "site"]])
    live = bt.transport(result("studies").fit, new, unsupported="extrapolate")
    live.save(tmp_path / "result.nc")
    loaded = bt.load(tmp_path / "result.nc")
    stored, real = (own.estimand.scenarios["total"].standardize().means for own in (loaded, live))
    assert (np.abs((stored - real).mean(axis=1)) < 0.1 * real.std(axis=1)).all()


def test_the_search_finds_them_when_records_are_kept(tmp_path):
    result("clusters").save(tmp_path / "result.nc", records=True)
    found = found_in(tmp_path / "result.nc")
    assert len(found) > 600
    assert {"Orkney", "Shetland", "MRN0"} <= set(found)
    assert xr.load_datatree(tmp_path / "result.nc").attrs["holds"].startswith("People's records")


def test_no_coefficient_is_about_a_cluster_or_a_rare_level(tmp_path):
    result("clusters").fit.save(tmp_path / "fit.nc")
    loaded = bt.load(tmp_path / "fit.nc")
    assert not loaded.idata.posterior["cluster_effect"].any()
    assert "lacks the levels of 'site'" in loaded.warnings[-1]
    orkney = bt.Target.from_rows(trial_rows()[["age", "site"]])
    with pytest.raises(bt.BayesTransportError, match="site = Orkney"):
        bt.transport(loaded, orkney)


@pytest.mark.parametrize("kind", ["spline", "survival", "clusters", "received"])
def test_a_loaded_fit_gives_a_full_target_the_same_effect(kind, tmp_path):
    live = result(kind)
    live.fit.save(tmp_path / "fit.nc")
    new = bt.Target.from_rows(people(200, 2)[["age", "cost", "site"]])
    options = {"quantity": live.estimand.quantity, "unmeasured": None, "unsupported": "extrapolate"}
    real, stored = (
        bt.transport(fit, new, **options).effect()
        for fit in (live.fit, bt.load(tmp_path / "fit.nc"))
    )
    assert abs(stored.mean() - real.mean()) < real.std() / np.sqrt(real.size)


@pytest.mark.parametrize(
    "term", ["log(cost)", "I(cost > 1)", "scale(cost)", "poly(cost, 2)", "C(site)", "I(age * cost)"]
)
def test_a_term_that_is_a_formula_is_saved(term, tmp_path):
    live = fitted(bt.Trial(people(400, 0), outcome="y", treatment="arm"), modifiers=["age", term])
    live.save(tmp_path / "fit.nc")
    new = bt.Target.from_rows(people(300, 1))
    real, stored = (
        bt.transport(fit, new, unsupported="extrapolate").effect(uncertainty="statistical")
        for fit in (live, bt.load(tmp_path / "fit.nc"))
    )
    assert abs(stored.mean() - real.mean()) < real.std() / np.sqrt(real.size)


@pytest.mark.parametrize("modifiers", [["smokes", "cost"], ["site", "job"], ["site", "cost"]])
def test_a_rare_level_inside_a_product_is_saved(modifiers, tmp_path):
    rows, order = people(400, 0), np.arange(400)
    rows["smokes"] = np.where(order < 3, "Orkney", "no")
    rows["job"] = np.where(order % 131 == 5, "Shetland", np.where(order % 3, "farm", "mill"))
    rows.loc[7:10, "site"] = "St Kilda"
    live = fitted(bt.Trial(rows, outcome="y", treatment="arm"), modifiers=modifiers)
    live.save(tmp_path / "fit.nc")
    assert [label for label in LABELS if label.encode() in (tmp_path / "fit.nc").read_bytes()] == []
    common = rows[~rows.isin(LABELS).any(axis=1)]
    new = bt.Target.from_rows(common.nlargest(100, "cost")[modifiers])
    real, stored = (
        bt.transport(fit, new, unmeasured=None, unsupported="extrapolate").effect()
        for fit in (live, bt.load(tmp_path / "fit.nc"))
    )
    assert abs(stored.mean() - real.mean()) < real.std() / np.sqrt(real.size)


def test_the_common_levels_do_not_add_up_to_a_rare_ones_coefficient(tmp_path):
    result("clusters").fit.save(tmp_path / "fit.nc")
    for fit, is_centred in ((result("clusters").fit, False), (bt.load(tmp_path / "fit.nc"), True)):
        spans, draws = fit.description.outcome_model.spans, fit.draws.coefficients
        for name in ("prognostic[site]", "modifier[site]"):
            assert np.allclose(draws[:, spans[name]][:, :3].sum(axis=1), 0) == is_centred


@pytest.mark.parametrize(
    ("flags", "section"), [([], ""), (["--records"], ""), ([], "[save]\nrecords = true")]
)
def test_the_command_line_keeps_records_only_when_asked(flags, section, tmp_path):
    trial_rows().drop(index=9).to_csv(tmp_path / "trial.csv")
    target_rows()[2:].to_csv(tmp_path / "target.csv")
    (tmp_path / "a.toml").write_text(
        '[trial]\ndata = "trial.csv"\noutcome = "y"\ntreatment = "arm"\n'
        f'[model]\nmodifiers = "age"\nflexible = false\n[target]\ndata = "target.csv"\n{section}'
    )
    done = invoke("run", tmp_path / "a.toml", "--out", tmp_path / "out", "--format", "json", *flags)
    assert done.exit_code == 0, done.output
    is_asked = bool(flags or section)
    for name in ("fit.nc", "result.nc"):
        assert (f"{name} holds people's records" in done.stderr) == is_asked
        assert bool(found_in(tmp_path / "out" / name)) == is_asked


def test_the_same_data_restore_the_exact_answer(tmp_path):
    live, path = result("clusters"), tmp_path / "result.nc"
    live.save(path)
    data = {"evidence": trial(cluster="id"), "target": target()}
    for population in ("target", "trial"):
        pd.testing.assert_frame_equal(
            bt.effect_by(bt.load(path), "site", population=population, **data),
            bt.effect_by(live, "site", population=population),
        )
    summaries = bt.Target.from_summaries(
        {"age": {"mean": 58, "sd": 8}, "site": {"Fife": 0.5, "Moray": 0.5}}
    )
    real, restored = (bt.transport(own.fit, summaries) for own in (live, bt.load(path, **data)))
    xr.testing.assert_identical(restored.effect(), real.effect())
    with pytest.raises(bt.BayesTransportError, match="not the data"):
        bt.load(path, evidence=trial())


def test_a_result_for_a_few_people_is_saved_only_with_records(tmp_path):
    few = bt.transport(harbor_fit(), bt.Target.from_rows(pd.DataFrame({"prep": ["less"] * 9})))
    for subject in (few, kinds.person()):
        with pytest.raises(bt.BayesTransportError, match=r"fewer than 10 people.*records=True"):
            subject.save(tmp_path / "result.nc")
    assert list(tmp_path.iterdir()) == []


def test_stand_ins_that_would_move_the_answer_are_never_used(tmp_path):
    few = bt.Target.from_rows(pd.DataFrame({"prep": ["less"] * 9 + ["more"]}))
    live = bt.transport(harbor_fit(), few)
    live.save(tmp_path / "result.nc")
    with pytest.raises(bt.BayesTransportError, match="Pass target="):
        bt.tipping_point(bt.load(tmp_path / "result.nc"), threshold=5)
    restored = bt.load(tmp_path / "result.nc", target=few)
    pd.testing.assert_frame_equal(bt.effect_by(restored, "prep"), bt.effect_by(live, "prep"))


def test_a_table_shows_no_raw_figure_for_a_few_people():
    live = result("spline")
    raw = bt.effect_by(live, "site", population="trial").xs("raw", level="estimate")["mean"]
    assert raw.isna().droplevel("contrast").to_dict() == {
        "Angus": False,
        "Fife": False,
        "Moray": False,
        "Orkney": True,
    }


@pytest.mark.parametrize("is_given", [False, True])
def test_a_reports_other_scenarios_quote_nobody(is_given, tmp_path):
    live = bt.transport(fitted(trial(slip=True), flexible=False), target(), unsupported="restrict")
    assert all(text in " ".join(live.warnings) for text in ("987.6", "site = Shetland"))
    table = bt.prior_sensitivity(live, progress=False) if is_given else True
    bt.write_report(live, tmp_path / "report.md", sensitivity=table)
    page = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert [text for text in ("987.6", "143.2", "site = Shetland") if text in page] == []


def test_a_report_quotes_nobody(tmp_path):
    bt.write_report(result("spline"), tmp_path / "report.json", sensitivity=False)
    page = (tmp_path / "report.json").read_text(encoding="utf-8")
    assert [text for text in ("987.6", "143.2", "site = Shetland") if text in page] == []


def test_a_prediction_is_saved_and_has_no_small_group(tmp_path):
    risk = kinds.prediction()
    risk.save(tmp_path / "risk.nc")
    loaded = bt.load(tmp_path / "risk.nc")
    for table in ("summary", "split", "calibration", "pilot_check"):
        pd.testing.assert_frame_equal(getattr(loaded, table)(), getattr(risk, table)())
    rows = kinds.people(300)
    rows.loc[:2, "sex"] = "intersex"
    options = {"outcome": "stroke", "prediction": "risk", "by": "sex", "seed": 1}
    check = bt.prediction_risk(rows, rows, pilot=rows, **options).pilot_check()
    assert check["observed"].isna().to_dict() == {
        "overall": False,
        "sex: female": False,
        "sex: male": False,
        "smaller groups": True,
    }


@pytest.mark.parametrize("seed", range(5))
def test_synthetic_people_come_from_groups_of_ten_and_keep_the_moments(seed):
    rows = people(1000, seed)[["age", "cost", "y", "site"]].astype({"site": "category"})
    rows["flag"] = (rows["age"] > 60) * 1.0
    made = synthesize(rows, np.ones(1000), np.ones(1000), by="site", most=2000)
    assert np.bincount(made.real_group).min() >= 10
    assert set(made.rows["flag"]) == {0, 1}
    assert made.rows["cost"].between(rows["cost"].min(), rows["cost"].max(), "neither").all()
    # Each is nearer than a second sample of the same size would be.
    real, synthetic = (pd.get_dummies(own, dtype=float) for own in (rows, made.rows))
    assert ((synthetic.mean() - real.mean()).abs() < real.std() * np.sqrt(2 / 1000)).all()
    assert (synthetic.corr() - real.corr()).abs().max(axis=None) < 3 * np.sqrt(2 / 1000)
