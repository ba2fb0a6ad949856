import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayestransport as bt
from bayestransport import BayesTransportError, BayesTransportWarning
from bayestransport.regression.fitting import with_evidence
from bayestransport.regression.sources import imputing

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")

TARGET = pd.DataFrame({"x": [1.0], "z": [0.5], "share": [1.0]})


def world(n, seed):
    """The effect is 1 + x, and so 2 in the target."""
    rng = np.random.default_rng(seed)
    z, arm = rng.normal(size=n), rng.integers(0, 2, n)
    x = 0.5 * z + rng.normal(0, 0.87, n)
    later = rng.normal(size=n)
    y = x + z + arm * (1 + x) + 0.8 * later + rng.normal(0, 0.6, n)
    return pd.DataFrame({"x": x, "z": z, "arm": arm, "later": later, "y": y}), rng


def trial(rows, **options):
    return bt.Trial(rows, outcome="y", treatment="arm", **options)


def fitted(evidence, **options):
    options = {"modifiers": "x", "prognostic": "z", "flexible": False} | options
    return bt.fit(bt.Model(evidence, **options), seed=1, draws=500)


def carried(fit, **options):
    return bt.transport(fit, bt.Target.from_shares(TARGET, share="share"), **options)


def effect(fit):
    return np.diff(carried(fit).estimand.draws("statistical"))[:, 0]


@pytest.fixture(scope="module")
def holed():
    """Treated people with high outcomes lack x, and people high in `later` lack y."""
    rows, rng = world(3000, 1)
    lacks_x = rng.random(len(rows)) < expit(rows.y - 2) * rows.arm
    lacks_y = rng.random(len(rows)) < expit(2 * rows.later - 1)
    return rows, rows.assign(x=rows.x.mask(lacks_x)), rows.assign(y=rows.y.mask(lacks_y))


def test_a_blank_beyond_every_known_value_is_placed_by_its_outcome():
    rows, rng = world(600, 2)
    rows["x"] = np.r_[14, np.exp(0.7 * rows.x[1:]).clip(upper=6)]
    rows["y"] = rows.x * (1 + rows.arm) + rng.normal(size=len(rows))
    lacks = (rng.random(len(rows)) < expit(rows.y / 4 - 2)) | (rows.index == 0)
    model = bt.Model(trial(rows.assign(x=rows.x.mask(lacks))), modifiers="x", flexible=False)
    where, values = model.imputations.columns["x"]
    assert np.median(values[:, where == 0]) > 10  # no known value is over 6


def test_a_model_reuses_the_imputations_of_the_same_rows_alone(monkeypatch):
    rng, calls, learn = np.random.default_rng(8), [], imputing.Basis.learn
    rows = pd.DataFrame({"x": rng.normal(size=80), "y": rng.normal(size=80), "arm": [0, 1] * 40})
    rows.loc[:9, "x"] = np.nan
    monkeypatch.setattr(imputing.Basis, "learn", lambda *a, **k: calls.append(1) or learn(*a, **k))

    def filled(table):
        model = bt.Model(bt.Trial(table, outcome="y", treatment="arm"), modifiers="x")
        return model.imputations.columns["x"][1]

    first, once = filled(rows), len(calls)
    assert (filled(rows.copy()) == first).all()
    assert len(calls) == once > 0
    assert (filled(rows.assign(y=rows["y"] + rows["x"].fillna(0))) != first).any()


def test_imputations_given_as_a_list_are_refused_in_any_order():
    rows, rng = world(200, 3)
    copies = [rows.assign(y=rows.y + (rows.index < 80) * rng.normal(size=200)) for _ in range(2)]
    with pytest.raises(BayesTransportError, match="imputation="):
        bt.Model([trial(copy.sample(frac=1, random_state=rng)) for copy in copies])


def test_covariates_that_go_blank_with_the_outcome_are_imputed_without_bias(holed):
    whole, rows, _ = holed
    with pytest.warns(BayesTransportWarning, match="blanks in 'x'. They are kept"):
        imputed = effect(fitted(trial(rows)))
    complete, dropped = effect(fitted(trial(whole))), effect(fitted(trial(rows, missing="drop")))
    added = np.sqrt(imputed.var() - complete.var())
    assert imputed.mean() == pytest.approx(complete.mean(), abs=3 * added)
    assert abs(dropped.mean() - complete.mean()) > 3 * added


def test_without_auxiliary_columns_the_likelihood_is_that_of_the_recorded_outcomes(holed):
    rows = holed[2]
    kept, dropped = fitted(trial(rows)), fitted(trial(rows, missing="drop"))
    assert kept.model.imputations is None
    assert effect(kept).mean() == pytest.approx(effect(dropped).mean(), abs=0.006)
    assert kept.description.reference.counts.sum() == len(rows)
    assert kept.description.informants.reference.counts.sum() == rows.y.count()


def test_an_auxiliary_column_mends_the_arm_means(holed):
    whole, _, rows = holed
    complete, helped, alone = (
        carried(fitted(source)).estimand.draws("statistical")
        for source in (trial(whole), trial(rows, auxiliary="later"), trial(rows))
    )
    assert (np.abs(helped.mean(axis=0) - complete.mean(axis=0)) < 2 * helped.std(axis=0)).all()
    assert (complete.mean(axis=0) - alone.mean(axis=0) > 4 * alone.std(axis=0)).all()


def test_the_order_of_rows_and_the_units_change_nothing(holed):
    rows = holed[1].head(400)
    other = rows.sample(frac=1, random_state=1).assign(y=lambda rows: 3 + 10 * rows.y)
    assert effect(fitted(trial(other))) == pytest.approx(10 * effect(fitted(trial(rows))), rel=1e-4)


@pytest.fixture(scope="module")
def copies():
    rows, rng = world(300, 2)
    noisy = rng.random(len(rows)) < 0.4
    return [rows.assign(y=rows.y + noisy * rng.normal(0, 1.5, len(rows))) for _ in range(10)]


def test_stacked_imputations_are_pooled_by_rubins_rules(copies):
    each = [effect(fitted(trial(rows))) for rows in copies]
    within, between = np.mean([e.var() for e in each]), np.var([e.mean() for e in each], ddof=1)
    original = copies[0].assign(y=copies[0].y.where(copies[0].y == copies[1].y))
    stack = pd.concat(dict(enumerate([original, *copies])), names=["m"]).reset_index(level="m")
    fit = fitted(trial(stack.sample(frac=1, random_state=0), imputation="m"))
    assert effect(fit).mean() == pytest.approx(np.mean(each), abs=0.025)
    assert effect(fit).std() == pytest.approx(np.sqrt(within + 1.1 * between), rel=0.06)
    assert fit.description.reference.counts.sum() == 300


def test_imputations_given_as_several_trials_are_refused(copies):
    with pytest.raises(BayesTransportError, match="imputation="):
        bt.Model([trial(rows) for rows in copies[:3]], modifiers="x")
    bt.Model([trial(world(300, seed)[0].assign(arm=[0, 1] * 150)) for seed in (1, 2)])


def test_bad_input_is_refused_by_name(holed, copies):
    rows = holed[2].head(200)
    uneven = pd.concat([copies[0].assign(m=1), copies[1].assign(m=2).head(250)])
    for build, message in [
        (lambda: bt.Model(trial(rows.assign(x=np.nan)), modifiers="x"), "'x'.* blank"),
        (lambda: bt.Model(trial(rows, auxiliary="later"), modifiers="later"), "auxiliary column"),
        (lambda: bt.Model(trial(rows.assign(a=np.nan), auxiliary="a")), "'a'.* blank"),
        (lambda: trial(rows.assign(y=np.nan)), "blanks in 'y'"),
        (lambda: trial(rows, auxiliary="y"), "already outcome="),
        (lambda: trial(rows, auxiliary="later", missing="drop"), "only helps to impute"),
        (lambda: trial(uneven, imputation="m"), "same people"),
    ]:
        with pytest.raises(BayesTransportError, match=message):
            build()


def test_counted_rows_are_imputed_person_by_person():
    cells = {"x": [0, 1, np.nan] * 4, "arm": [0] * 6 + [1] * 6, "y": ([0] * 3 + [1] * 3) * 2}
    table = pd.DataFrame(cells).assign(n=[80, 40, 30, 20, 60, 20, 60, 20, 20, 40, 80, 30])
    people = table.loc[table.index.repeat(table.n)].drop(columns="n")
    one, two = (
        fitted(source, prognostic=()).draws.coefficients
        for source in (trial(table, count="n"), trial(people))
    )
    assert (np.abs(one.mean(axis=0) - two.mean(axis=0)) < 0.25 * two.std(axis=0)).all()
    assert one.std(axis=0) == pytest.approx(two.std(axis=0), rel=0.15)


def test_a_stored_fit_keeps_its_flow_and_takes_its_rows_back(holed, tmp_path):
    rows = holed[2].head(600).assign(z=lambda rows: rows.z.mask(rows.index < 50))
    fit = fitted(trial(rows, auxiliary="later"))
    fit.save(tmp_path / "fit.nc")
    loaded = bt.load(tmp_path / "fit.nc")
    flow = {step: people.sum() for step, people in loaded.description.missing.flow.items()}
    assert flow == {
        "randomized": 600,
        "with outcome": rows.y.count(),
        "covariates imputed": 50,
        "outcome imputed": rows.y.isna().sum(),
        "dropped": 0,
        "analysed": 600,
    }
    assert effect(loaded) == pytest.approx(effect(fit))
    assert with_evidence(loaded, trial(rows, auxiliary="later")).model.imputations.count > 1
    assert fit.idata.log_likelihood["y"].shape[-1] == len(rows.dropna())


@pytest.fixture(scope="module")
def dropouts():
    """A risk, which 40% of treated people with x = 1 lack, and 10% of controls."""
    cells = [(x, arm, y) for x in (0, 1) for arm in (0, 1) for y in (0, 1, np.nan)]
    people = [630, 270, 100, 500, 500, 0, 630, 270, 100, 300, 300, 400]
    rows = pd.DataFrame(cells, columns=["x", "arm", "y"]).assign(n=people)
    return fitted(trial(rows, count="n"), prognostic=())


def test_a_difference_in_the_missing_acts_on_their_share_of_people_like_the_targets(dropouts):
    def added(**options):
        stated = bt.Unmeasured("dropouts", on="missing", **options)
        result = carried(dropouts, unmeasured=[stated, bt.Unmeasured("nothing else", 0)])
        assert "delta: dropouts" in result.summary().index.get_level_values("estimate")
        return (result.estimand.draws() - result.estimand.draws("statistical")).mean(axis=0)

    assert added(prior=-0.1, scale="outcome") == pytest.approx([-0.01, -0.04], abs=5e-4)
    assert added(prior=-1, arm=1) == pytest.approx([0, 0.4 * (expit(-1) - 0.5)], abs=2e-3)


def test_doubt_about_the_missing_does_not_replace_the_assumed_delta(dropouts):
    nothing = bt.Unmeasured("dropouts", 0, on="missing")
    usual, stated = (carried(dropouts, unmeasured=own).effect() for own in ("default", nothing))
    assert float(stated.std()) == pytest.approx(float(usual.std()), rel=0.01)


def test_the_tipping_point_for_the_missing_is_where_the_mixture_meets_the_threshold(dropouts):
    tipping = bt.tipping_point(carried(dropouts), threshold=0.1, on="missing")
    # 0.6 * 0.5 + 0.4 * expit(delta) - 0.3 = 0.1
    assert tipping.delta == pytest.approx(-np.log(3), abs=0.06)
    assert "no outcome" in repr(tipping)
    assert not bt.tipping_point(carried(dropouts), threshold=-0.05, on="missing").reachable


def test_a_stored_result_keeps_its_missing_and_its_report_shows_the_flow(dropouts, tmp_path):
    result = carried(dropouts, unmeasured=bt.Unmeasured("dropouts", -1, on="missing"))
    result.save(tmp_path / "result.nc")
    loaded = bt.load(tmp_path / "result.nc")
    tips = (bt.tipping_point(own, threshold=0.1, on="missing").delta for own in (result, loaded))
    assert next(tips) == pytest.approx(next(tips), abs=0.01)
    bt.write_report(loaded, tmp_path / "report.md")
    assert "| With outcome | 1,800 | 1,600 |" in (tmp_path / "report.md").read_text()


def test_the_weighting_check_pools_the_imputations_by_rubins_rules():
    rows, rng = world(300, 4)
    noise = (rows.index < 100) * rows.arm * rng.normal(1, 1, len(rows))
    copies = [rows.assign(m=m, y=rows.y + noise * (m - 2)) for m in range(5)]
    target = bt.Target.from_shares({"x": [0, 1], "z": [0, 0.5], "p": [0.5, 0.5]}, share="p")

    def weighted(table, **roles):
        check = bt.weighting_check(bt.transport(fitted(trial(table, **roles)), target))
        return check.estimates.xs("inverse odds", level="method")[["mean", "sd"]].iloc[0]

    means, sds = np.array([weighted(copy) for copy in copies]).T
    expected = [means.mean(), np.sqrt(np.mean(sds**2) + 1.2 * means.var(ddof=1))]
    assert list(weighted(pd.concat(copies), imputation="m")) == pytest.approx(expected, rel=1e-3)


def test_what_cannot_carry_the_imputations_is_refused_by_name(holed):
    whole, rows, _ = (own.head(200) for own in holed)
    fit = fitted(trial(rows))
    result, stated = carried(fit), bt.Unmeasured("dropouts", 1, on="missing")
    for call, message in [
        (lambda: bt.power_scaling(result), "power_scaling reads"),
        (lambda: bt.to_pymc(fit.model), "to_pymc reads"),
        (lambda: carried(fit, quantity=bt.Expected(np.square)), "Expected reads"),
        (lambda: carried(fit, unmeasured=stated), "holds none"),
        (lambda: carried(fit, pilot=trial(whole, auxiliary="later")), "neither auxiliary="),
    ]:
        with pytest.raises(BayesTransportError, match=message):
            call()


def test_actg_175_with_its_later_columns_matches_the_doubly_robust_estimate(shared):
    source = bt.Trial(
        shared / "data/incomplete_trials/actg175.csv",
        outcome="cd496",
        treatment="treat",
        family="gaussian",
        auxiliary=["cd420", "cd820", "offtrt"],
    )
    terms = ["wtkg", "symptom", "str2", "karnof", "cd80", "cd40"]
    fit = bt.fit(bt.Model(source, prognostic=terms), seed=1, draws=500)
    means = bt.transport(fit).estimand.draws("statistical")
    # Two estimators on the same rows agree within a third of a standard error of about 9.
    assert means.mean(axis=0) == pytest.approx([268, 325], abs=3)
    assert np.diff(means).mean() == pytest.approx(56.5, abs=3)
