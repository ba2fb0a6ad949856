import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import datasets, ensemble, linear_model, metrics

import bayestransport as bt

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")


def table(**columns):
    return pd.DataFrame({"g": ["low", "high"], **columns})


def risk_of(source, target, **options):
    defaults = {"outcome": "y", "prediction": "p", "by": "g", "seed": 1}
    return bt.prediction_risk(source, target, **(defaults | options))


def patients(size, mix, seed, drift=0.0):
    """The model misses a curve and the effect of sex. `truth` is each patient's risk."""
    rng = np.random.default_rng(seed)
    age, female = rng.normal(0.6 * mix, 1 - 0.2 * mix, size), rng.random(size) < 0.4 + 0.3 * mix
    truth = expit(age - 1 + 0.3 * age**2 + female + drift)
    sex, y = np.where(female, "f", "m"), (rng.random(size) < truth) * 1
    return pd.DataFrame({"age": age, "sex": sex, "p": expit(age - 1), "truth": truth, "y": y})


def brier(risk, p):
    return np.mean(risk * (1 - p) ** 2 + (1 - risk) * p**2)


def near(draws, truth, extra=0.0):
    return abs(float(draws.mean()) - truth) < 3.5 * np.hypot(float(draws.std()), extra)


@pytest.mark.parametrize(
    ("p", "shares", "before", "after"),
    [([0.08, 0.30], [40, 60], 0.146, 0.212), ([0.06, 0.22], [25, 75], 0.108, 0.18)],
)
@pytest.mark.parametrize("outcome", ["y", None])
def test_a_new_mix(p, shares, before, after, outcome):
    risk = risk_of(table(n=[700, 300], p=p, y=p), table(share=shares), outcome=outcome)
    assert risk.mean_prediction.dims == ("chain", "draw")
    assert np.allclose(risk.mean_prediction, after)
    assert risk.summary().loc[("prediction", "source"), "mean"] == pytest.approx(before)
    assert risk.split().loc[("target", "prediction", "mix"), "mean"] == pytest.approx(
        after - before
    )


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (table(n=[500, 500], p=[3, 5], mse=[0.04, 0.16]), {"outcome": None, "mean_loss": "mse"}),
        (pd.concat([table(p=[3, 5], y=[3.2, 5.4]), table(p=[3, 5], y=[2.8, 4.6])] * 50), {}),
        (table(n=[5000, 5000], p=[0.2, 0.4], y=[0, 0]), {}),
    ],
)
def test_target_loss(source, options):
    risk = risk_of(source, table(share=[0.6, 0.4]), **options)
    assert float(risk.loss.mean()) == pytest.approx(0.088)
    root = risk.summary().loc[("root loss", "target, statistical"), "mean"]
    assert root == pytest.approx(0.2966, abs=3e-4)


@pytest.mark.parametrize(
    ("p", "seen", "predicted", "observed"),
    [([0.10, 0.40], [0.12, 0.50], 0.19, 0.234), ([0.05, 0.20], [0.08, 0.25], 0.095, 0.131)],
)
def test_a_pilot_is_compared_at_the_targets_mix_and_not_its_own(p, seen, predicted, observed):
    pilot = table(n=[200, 800], y=np.round(np.multiply(seen, [200, 800])))
    check = risk_of(table(n=[900, 100], p=p, y=p), table(share=[70, 30]), pilot=pilot).pilot_check()
    overall = check.loc["overall"]
    assert [overall["predicted"], overall["observed"]] == pytest.approx([predicted, observed])
    assert overall["per_1000"] == pytest.approx(1000 * (observed - predicted))
    assert check.loc[["g: low", "g: high"], "gap"].tolist() == pytest.approx(np.subtract(seen, p))
    sd = np.sqrt(np.dot([0.49 / 200, 0.09 / 800], np.multiply(seen, np.subtract(1, seen))))
    assert overall["upper"] - overall["lower"] == pytest.approx(3.92 * sd, rel=0.07)


def test_a_pilot_without_events_is_not_certain_of_it():
    source, pilot = table(n=[500, 500], p=[0.02, 0.05], y=[0.02, 0.05]), table(n=[20, 20], y=[0, 0])
    check = risk_of(source, table(share=[0.5, 0.5]), pilot=pilot).pilot_check()
    assert (check["upper"] > 0).all()


def test_nothing_is_established_past_the_sources_ages():
    source = patients(1000, 0, 0).assign(age=np.linspace(20, 60, 1000))
    old = pd.DataFrame({"age": np.linspace(65, 90, 300)})
    for unsupported in (None, "restrict"):
        with pytest.raises(bt.BayesTransportError, match="Nothing is established"):
            risk_of(source, old, by="age", unsupported=unsupported)
    both = pd.concat([old, source[["age"]][50:950]])
    bar = risk_of(source, both, by="age").adequacy(at_most=0.5)
    assert bar["share"].tolist() == pytest.approx([0.75, 0.75, 0.25])
    assert "age" in bar.index[-1]
    assert bar["basis"].iloc[-1].startswith("nothing is established")
    assert np.isnan(bar["probability"].iloc[-1])


def test_a_group_that_the_source_lacks():
    source = table(n=[700, 300], p=[0.08, 0.3], y=[0.08, 0.3])
    target = pd.DataFrame({"g": ["low", "high", "fleet"], "share": [0.2, 0.3, 0.5]})
    with pytest.raises(bt.BayesTransportError, match=r"source does not cover 50.*fleet"):
        risk_of(source, target)
    risk = risk_of(source, target, unsupported="restrict", pilot=source[:1])
    assert np.allclose(risk.mean_prediction, 0.212)
    assert risk.pilot_check().loc["overall", ["share", "predicted"]].tolist() == pytest.approx(
        [0.2, 0.08]
    )
    assert "extrapolation" in repr(risk_of(source, target, unsupported="extrapolate"))


@pytest.mark.parametrize("columns", [["age", "sex"], ["age", "sex", "p"]])
def test_the_target_loss_is_found_when_only_the_mix_differs(columns):
    target = patients(20_000, 1, 1)
    risk = risk_of(patients(20_000, 0, 2), target[columns], by=["age", "sex"])
    truth = brier(target["truth"], target["p"])
    assert near(risk.loss, truth)
    assert not near(risk.draws("loss", population="source"), truth)
    auc = metrics.roc_auc_score(target["y"], target["p"])
    assert near(risk.draws("auc", uncertainty="statistical"), auc, 0.004)
    curve = risk.calibration().loc["target"]
    assert curve["share"] @ curve["observed"] == pytest.approx(target["truth"].mean(), abs=0.02)


@pytest.mark.parametrize(
    ("loss", "metric"),
    [
        ("squared", metrics.mean_squared_error),
        ("absolute", metrics.mean_absolute_error),
        ("log", metrics.log_loss),
        ("poisson", metrics.mean_poisson_deviance),
        ("misclassification", lambda y, p: metrics.zero_one_loss(y, p >= 0.5)),
        (lambda y, p: 3 * max(y - p, 0), lambda y, p: 3 * np.maximum(y - p, 0).mean()),
    ],
)
def test_losses_agree_with_scikit_learn(loss, metric):
    rows = patients(400, 0, 3)
    risk = risk_of(rows, rows[["sex"]], by="sex", loss=loss)
    assert risk.draws("loss", population="source").mean() == pytest.approx(metric(rows.y, rows.p))
    if loss == "log":
        auc = metrics.roc_auc_score(rows.y, rows.p)
        assert risk.draws("auc", population="source").mean() == pytest.approx(auc, abs=0.001)


def test_a_stated_delta_gives_the_shifted_outcomes_loss():
    p, shift = np.array([0.1, 0.4]), bt.Unmeasured("coding", 1.0, on="baseline", where="g == 'low'")
    source, target = table(n=[500, 500], p=p, y=p), table(share=[0.5, 0.5])
    risk = risk_of(source, target, unmeasured=shift)
    assert risk.draws("loss").mean() == pytest.approx(brier(expit(logit(p) + np.array([1, 0])), p))
    plain = risk_of(source, target, unmeasured=None)
    assert np.array_equal(plain.draws("loss"), plain.loss)
    bar = plain.adequacy(at_most=float(plain.loss.quantile(0.8)))
    assert bar["probability"].tolist() == pytest.approx([0.8, 0.8], abs=0.001)


def test_rates_are_averaged_over_exposure():
    rng = np.random.default_rng(4)
    rows = pd.concat([table(p=[0.1, 0.4])] * 10_000).assign(years=rng.uniform(0.2, 1, 20_000))
    rows["y"] = rng.poisson(rows["p"] * rows["years"])
    book = pd.concat([table(years=[0.25, 0.75])] * 5000)
    risk = risk_of(rows, book, exposure="years", loss="poisson", unmeasured=np.log(2))
    assert float(risk.mean_prediction.mean()) == pytest.approx(0.325, abs=1e-3)
    deviance = metrics.mean_poisson_deviance(rows.y / rows.years, rows.p, sample_weight=rows.years)
    assert risk.draws("loss", population="source").mean() == pytest.approx(deviance)
    assert near(risk.draws("observed"), 0.65, 0.01)


def test_periods_separate_a_changing_mix_from_drift():
    years = {2021: (1, 0.0), 2022: (0, 0.8)}
    pilot = pd.concat([patients(5000, m, y, d).assign(year=y) for y, (m, d) in years.items()])
    with pytest.warns(bt.BayesTransportWarning, match="pilot contradicts"):
        risk = risk_of(
            patients(8000, 0, 5),
            patients(2000, 1, 6),
            by=["age", "sex"],
            pilot=pilot,
            period="year",
        )
    split = risk.split().xs("observed", level="measure")
    z = (split["mean"] / split["sd"]).abs()
    assert z["2021", "within groups"] < 3.5 < z["2021", "mix"]
    assert z["2022", "mix"] < 3.5 < z["2022", "within groups"]


def test_a_forest_on_real_diabetes_data():
    """Patients are split by a coin that depends on their covariates, so only the mix differs."""
    rows = datasets.load_diabetes(as_frame=True).frame.rename(columns={"target": "y"})
    rng, inputs = np.random.default_rng(0), list(rows.columns[:-1])
    training = rng.random(len(rows)) < 0.25
    model = ensemble.RandomForestRegressor(30, min_samples_leaf=5, random_state=0)
    model.fit(rows.loc[training, inputs], rows.loc[training, "y"])
    moved = rng.random(len(rows)) < expit(15 * rows["bmi"])
    source, target = rows[~training & ~moved], rows[~training & moved]
    options = {"prediction": model, "by": "bmi"}
    risk = risk_of(source, target[inputs], **options)
    errors = (model.predict(target[inputs]) - target["y"]) ** 2
    assert near(risk.loss, errors.mean(), errors.sem())
    assert near(risk.mean_prediction, model.predict(target[inputs]).mean())
    changed = risk_of(source, target[inputs], pilot=target.assign(y=target["y"] + 40), **options)
    within = changed.split().loc[("target", "observed", "within groups")]
    assert within["lower"] > 0
    assert abs(within["mean"] - 40) < 3.5 * within["sd"]


def test_a_classifier_on_real_survey_data():
    from causaldata import nhefs

    inputs = ["age", "sex", "wt71", "smokeintensity"]
    rows = nhefs.load_pandas().data[[*inputs, "death"]].astype(float).rename(columns={"death": "y"})
    model = linear_model.LogisticRegression(max_iter=500).fit(rows[inputs][::4], rows["y"][::4])
    rows = rows.drop(rows.index[::4])
    moved = np.random.default_rng(0).random(len(rows)) < expit((rows["age"] - 45) / 10)
    source, target = rows[~moved], rows[moved]
    risk = risk_of(source, target[inputs], prediction=model, by="age")
    errors = (model.predict_proba(target[inputs])[:, 1] - target["y"]) ** 2
    assert near(risk.loss, errors.mean(), errors.sem())
    assert not near(risk.draws("loss", population="source"), errors.mean(), errors.sem())


class Short:
    def predict(self, rows):
        return np.full(len(rows) - 1, 0.5)


ROWS = pd.concat([table(p=[0.1, 0.4], y=[0, 1]), table(p=[0.1, 0.4], y=[1, 0])] * 20)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source": ROWS.assign(p=40)}, "between 0 and 1"),
        ({"target": table(share=[0.5, 0.5], p=[10, 40])}, "between 0 and 1"),
        ({"prediction": Short()}, r"shape \(79,\) for 80 rows"),
        ({"prediction": [0.1]}, "fitted object"),
        ({"target": table(share=[0.5, 0.5], p=[0.2, 0.4])}, "another model"),
        ({"target": table(weight=[0.7, 0.3])}, "one row for each group"),
        ({"target": pd.DataFrame({"h": [1, 2] * 9})}, "lacks 'g'"),
        ({"pilot": ROWS.assign(g="mid")}, "'mid'"),
        ({"source": table(n=[9, 9], p=[200, 300], y=[210.5, 280])}, "does not show how"),
        ({"source": ROWS.assign(n=3)}, "count='n'"),
        ({"source": ROWS.assign(p=0), "loss": "log"}, "not finite"),
        ({"source": ROWS.assign(y=2.5), "loss": "log"}, "must be 0 or 1"),
        ({"loss": "sqared"}, "Did you mean 'squared'"),
        ({"by": "y"}, "never the outcome"),
        ({"period": "year"}, "Give pilot="),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(bt.BayesTransportError, match=message):
        risk_of(**({"source": ROWS, "target": table(share=[0.5, 0.5])} | changes))


def test_no_period_or_bin_gives_a_few_cases_away():
    source = patients(600, 0, 5)
    pilot = patients(203, 0, 6).assign(year=[2021] * 200 + [2022] * 3)
    options = {"by": ["age", "sex"], "period": "year"}
    with pytest.warns(bt.BayesTransportWarning, match="left out: '2022'"):
        risk = risk_of(source, source, pilot=pilot, **options)
    assert set(risk.split().index.get_level_values("period")) == {"target", "2021"}
    with pytest.raises(bt.BayesTransportError, match="fewer than 10 cases"):
        risk_of(source, source, pilot=pilot[-8:], **options)
    bins = risk.calibration().loc["source"].index
    cuts = [float(label.split()[-1]) for label in bins[:-1]]
    assert (bins[0][:5], bins[-1][:4]) == ("up to", "over")
    assert cuts == pytest.approx(source["p"].quantile(np.arange(1, 10) / 10), abs=0.01)
    assert cuts == [round(cut, 2) for cut in cuts]
