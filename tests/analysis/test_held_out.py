import numpy as np
import pandas as pd
import pytest

import bayestransport as bt
from tests.harbor import harbor_fit

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")


def sites(odd=0.0):
    rng, site = np.random.default_rng(0), np.arange(2400) // 300
    x, t = rng.normal(site / 4, 1), np.arange(2400) % 2
    y = x + t * (1 + x + odd * (site == 3)) + rng.normal(size=2400)
    return pd.DataFrame({"site": site, "x": x, "t": t, "y": y})


def fitted(rows):
    trial = bt.Trial(rows, outcome="y", treatment="t", study="site")
    return bt.fit(bt.Model(trial, modifiers="x"), seed=1, draws=250)


def test_each_study_is_predicted_for_its_own_people():
    rows = sites()
    table = bt.leave_one_study_out(fitted(rows))
    np.testing.assert_allclose(table["predicted"], 1 + rows.groupby("site")["x"].mean(), atol=0.2)
    arms = rows.groupby(["site", "t"])["y"]
    np.testing.assert_allclose(table["observed"], arms.mean().unstack().diff(axis=1)[1])
    np.testing.assert_allclose(table["se"], np.sqrt((arms.sem() ** 2).groupby("site").sum()))
    np.testing.assert_allclose(table["control_observed"], arms.mean().unstack()[0])
    assert table["covered"].sum() >= 7


def test_an_odd_study_cannot_vouch_for_itself():
    row = bt.leave_one_study_out(fitted(sites(odd=2)), studies=[3]).loc[3]
    assert row["predicted"] == pytest.approx(1.75, abs=0.25)
    assert not row["covered"]


def test_published_effects():
    rows = pd.DataFrame(
        {"trial": list("abcde"), "log_or": [-0.5, -0.4, -0.6, -0.5, 1.5], "se": 0.1}
    )
    evidence = bt.PublishedEffects(
        rows, estimate="log_or", se="se", scale="log_odds_ratio", study="trial"
    )
    table = bt.leave_one_study_out(
        bt.fit(bt.Model(evidence), seed=1, draws=250), studies=["a", "e"]
    )
    np.testing.assert_allclose(table["observed"], np.exp([-0.5, 1.5]))
    assert table["covered"].tolist() == [True, False]


def test_published_arms_keep_their_own_summaries():
    age, treated = np.repeat([40, 10, 50, 20, 60, 30], 2), np.arange(12) % 2
    rows = pd.DataFrame({"trial": np.arange(12) // 2, "age": age, "t": treated})
    evidence = bt.PublishedArms(
        rows.assign(y=10 + rows["trial"] + 0.2 * age * treated, sd=3, n=2000),
        study="trial",
        treatment="t",
        mean="y",
        sd="sd",
        n="n",
        summaries={"age": {"mean": "age", "sd": 0}},
    )
    fit = bt.fit(bt.Model(evidence, modifiers="age"), seed=1, draws=250)
    table = bt.leave_one_study_out(fit, studies=[0, 3])
    np.testing.assert_allclose(table["observed"], [8, 4])
    np.testing.assert_allclose(table["predicted"], [8, 4], atol=0.3)


def test_one_study_is_refused():
    with pytest.raises(bt.BayesTransportError, match="two or more"):
        bt.leave_one_study_out(harbor_fit())
