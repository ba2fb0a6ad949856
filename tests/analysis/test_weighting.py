import numpy as np
import pandas as pd
import pytest

import bayestransport as bt
from tests.analysis import mixed
from tests.harbor import harbor_fit, ridge

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")
WEIGHTED = ["inverse odds", "entropy balanced", "doubly robust"]


def checked(trial, target, terms=(), scale="difference", **model):
    result = bt.transport(
        bt.fit(bt.Model(trial, **model), seed=1, draws=100), bt.Target.from_rows(target)
    )
    return bt.weighting_check(result, terms=terms, scale=scale)


def estimates(check):
    return check.estimates.droplevel("contrast")


def test_harbor():
    check = bt.weighting_check(bt.transport(harbor_fit(), ridge()))
    np.testing.assert_allclose(check.weights, np.repeat([3.5, 0.375], [200, 800]))
    assert check.ess == pytest.approx(390.2, abs=0.05)
    np.testing.assert_allclose(estimates(check).loc[WEIGHTED, "mean"], 7.6)
    assert not check.disagrees
    assert set(check.influential["prep"]) == {"less"}


def test_trimming_reports_the_new_target_and_estimates_for_it():
    check = bt.weighting_check(bt.transport(harbor_fit(), ridge()), trim=2)
    assert check.trimmed["trimmed"].tolist() == pytest.approx([0.7, 4 / 7, 3 / 7])
    np.testing.assert_allclose(estimates(check)["mean"], 46 / 7, atol=0.02)


def test_jtpa(shared):
    rows = pd.read_csv(shared / "data/jtpa_women/jtpa_women.csv")
    omaha = bt.Trial(rows[rows["site"] == "NE"], outcome="Y", treatment="T")
    check = checked(omaha, rows[rows["site"] != "NE"], modifiers=rows.columns[3:])
    assert estimates(check).loc["entropy balanced", "mean"] == pytest.approx(1356.66, abs=0.05)


@pytest.mark.parametrize(
    ("name", "scale", "published"),
    [
        ("rct", "difference", 0.034896),
        ("rct", "ratio", 1.097139),
        ("confounded", "difference", 0.047296),
    ],
)
def test_zepid(shared, name, scale, published):
    rows = pd.read_csv(shared / f"data/zepid_generalize/{name}.csv")
    inside, confounded = rows.pop("S") == 1, name == "confounded"
    check = checked(
        bt.Trial(rows[inside], outcome="Y", treatment="A", observational=confounded),
        rows.loc[~inside, ["L", "W"]],
        ["L", "W", "I(W**2)"] if confounded else (),
        scale,
        modifiers="L:I(W**2)",
        diagram="S -> L -> Y; S -> W -> Y; L -> A -> Y" if confounded else None,
    )
    assert estimates(check).loc["inverse odds", "mean"] == pytest.approx(published, abs=1e-6)


def test_zepid_publishes_a_tenth_of_the_doubly_robust_correction(shared):
    """Its residuals are summed over one arm, and divided by the size of the target."""
    rows = pd.read_csv(shared / "data/zepid_generalize/rct.csv")
    inside = rows.pop("S") == 1
    trial = bt.Trial(rows[inside], outcome="Y", treatment="A")
    check = checked(trial, rows.loc[~inside, ["L", "W"]], modifiers="L:I(W**2)")
    outcome_model, kept = 0.058573, inside.sum() / 2 / (~inside).sum()
    whole = outcome_model + (0.05479 - outcome_model) / kept
    row = estimates(check).loc["doubly robust"]
    assert row["mean"] == pytest.approx(whole, abs=row["sd"] / 6)


def test_counts_equal_repeated_rows():
    rows = mixed.trial_rows(1000).round({"age": -1, "marker": 0})
    counted, target = rows.value_counts().reset_index(), mixed.people(300, 1, age=54)
    one, two = (
        checked(
            bt.Trial(data, outcome="stroke", treatment="drug", count=count),
            target,
            modifiers=["age", "sex"],
        )
        for data, count in ((rows, None), (counted, "count"))
    )
    assert one.ess == pytest.approx(two.ess)
    np.testing.assert_allclose(
        *(estimates(c).loc[WEIGHTED[:2], ["mean", "lower"]] for c in (one, two)), rtol=1e-6
    )


def simulate(seed, size=600, curve=0.0):
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=size), rng.integers(0, 2, size)
    y = 2 * x + t * (1 + x + curve * x**2) + rng.normal(size=size)
    return pd.DataFrame({"x": x, "t": t, "y": y}), pd.DataFrame({"x": rng.normal(0.7, 1, 150)})


def test_standard_errors_match_the_spread_over_repeated_trials():
    found = []
    for seed in range(60):
        rows, target = simulate(seed)
        found.append(
            estimates(checked(bt.Trial(rows, outcome="y", treatment="t"), target, modifiers="x"))
        )
    scores = np.array([((table["mean"] - 1.7) / table["sd"])[WEIGHTED] for table in found])
    np.testing.assert_allclose(np.sqrt((scores**2).mean(axis=0)), 1, atol=3 / np.sqrt(2 * 60))
    assert sum(table.loc["doubly robust", "disagrees"] for table in found) <= 6


def test_a_wrong_outcome_model_is_flagged():
    rows, target = simulate(0, 8000, curve=1.0)
    trial = bt.Trial(rows, outcome="y", treatment="t")
    fit = bt.fit(bt.Model(trial, modifiers="x", flexible=False), seed=1)
    with pytest.warns(bt.BayesTransportWarning, match="disagrees"):
        check = bt.weighting_check(bt.transport(fit, bt.Target.from_rows(target)))
    assert check.disagrees


def test_allocation_that_varies_by_study_does_not_confound():
    rows, target = simulate(1, 4000)
    rows["site"] = np.where(np.random.default_rng(2).random(4000) < 0.2 + 0.6 * rows["t"], "a", "b")
    rows["y"] += 5 * (rows["site"] == "a")
    table = estimates(
        checked(bt.Trial(rows, outcome="y", treatment="t", study="site"), target, modifiers="x")
    ).loc[WEIGHTED]
    assert ((table["mean"] - 1 - target["x"].mean()).abs() < 3 * table["sd"]).all()
    assert table["sd"].max() < 0.35


def test_clusters_widen_the_intervals():
    rng, room = np.random.default_rng(0), np.arange(1600) // 40
    rows = pd.DataFrame(
        {"room": room, "t": room % 2, "y": rng.normal(size=40)[room] + rng.normal(size=1600)}
    )
    check = checked(bt.Trial(rows, outcome="y", treatment="t", cluster="room"), rows[["room"]])
    rooms = rows.groupby(["t", "room"])["y"].mean().groupby("t").sem()
    assert estimates(check).loc["inverse odds", "sd"] == pytest.approx(np.hypot(*rooms))


@pytest.mark.parametrize("kind", ["SurvivalAt", "RestrictedMean"])
def test_censored_times_recover_the_truth(kind):
    rng = np.random.default_rng(0)
    x, t = rng.integers(0, 2, (2, 6000))
    time, end = rng.exponential(1 / np.exp(-t * x)), rng.uniform(0, 3, 6000)
    rows = pd.DataFrame({"x": x, "t": t, "time": np.minimum(time, end), "died": time < end})
    fit = bt.fit(
        bt.Model(bt.Trial(rows, outcome="time", event="died", treatment="t"), modifiers="x"),
        seed=1,
        draws=100,
    )
    result = bt.transport(
        fit,
        bt.Target.from_shares(pd.DataFrame({"x": [0, 1], "p": [0.2, 0.8]}), share="p"),
        quantity=getattr(bt, kind)(1),
    )
    rates = np.exp([0.0, -1])
    truth = 0.8 * np.diff(np.exp(-rates) if kind == "SurvivalAt" else -np.expm1(-rates) / rates)[0]
    table = estimates(bt.weighting_check(result))
    assert ((table["mean"] - truth).abs() < 3 * table["sd"]).all()
    assert table["sd"].max() < 0.02
    if kind == "SurvivalAt":
        ratios = estimates(bt.weighting_check(result, scale="hazard_ratio"))["mean"]
        np.testing.assert_allclose(ratios, ratios["model"], rtol=0.1)
