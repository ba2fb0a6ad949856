import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayestransport as bt
from tests.harbor import harbor_fit, harbor_rows, ridge

PAIR = "tutoring vs usual"


@pytest.fixture(scope="module")
def fit():
    return harbor_fit()


def three_arms(**options):
    arm = np.repeat(["usual", "a", "b"], 300)
    y = np.tile(np.linspace(-3, 3, 300), 3) - np.repeat([0, 2, 3], 300)
    rows = pd.DataFrame({"arm": arm, "y": y})
    trial = bt.Trial(rows, outcome="y", treatment="arm", control="usual", **options)
    return bt.transport(bt.fit(bt.Model(trial), seed=1), bt.Target.from_rows(rows))


def normal_value(gap, sd):
    """E[max(X, 0)] - max(E[X], 0) for X ~ Normal(gap, sd)."""
    z = abs(gap) / sd
    return sd * (stats.norm.pdf(z) - z * stats.norm.sf(z))


def test_cost_per_point_in_harbor_and_ridge(fit):
    result = bt.transport(fit, ridge(), unmeasured=None)
    for options, expected in (({"cost": 300, "population": "trial"}, 83.3), ({"cost": 500}, 65.8)):
        table = bt.decide(result, **options)
        assert table.loc[(PAIR, "cost per unit"), "total"] == pytest.approx(expected, abs=0.15)
        assert table.attrs["choice"] == {}


def test_probability_and_net_benefit_with_an_uncertain_cost(fit):
    result = bt.transport(fit, ridge(), unmeasured=bt.Prior("Normal", mu=-3, sigma=1))
    table = bt.decide(result, threshold=5, cost=bt.Prior("Normal", mu=500, sigma=75), value=100)
    total = table.loc[PAIR, "total"]
    assert table.loc[(PAIR, "probability"), "statistical"] == 1
    assert total["probability"] == pytest.approx(stats.norm.cdf(-0.4), abs=0.03)
    assert total["net benefit"] == pytest.approx(-40, abs=7)
    assert total["net benefit, upper"] == pytest.approx(-40 + 1.96 * 125.5, abs=22)
    assert table.attrs["choice"] == {"statistical": "tutoring", "total": "usual"}
    assert "rests on delta" in repr(table)


def test_an_effect_that_straddles_zero_has_no_upper_price(fit):
    result = bt.transport(fit, ridge(), unmeasured=bt.Prior("Normal", mu=-6.6, sigma=2))
    total = bt.decide(result, cost=500).loc[PAIR, "total"]
    assert total["cost per unit"] == pytest.approx(500 / float(result.effect().mean()))
    assert total["cost per unit, lower"] == pytest.approx(500 / (1 + 1.96 * 2), rel=0.07)
    assert total["cost per unit, upper"] == np.inf
    harmful = bt.decide(bt.transport(fit, ridge(), unmeasured=-9), cost=500)
    assert harmful.loc[(PAIR, "cost per unit"), "total"] == np.inf


def test_several_arms_where_lower_is_better():
    with pytest.raises(bt.BayesTransportError, match="better="):
        bt.decide(three_arms())
    result = three_arms(better="lower")
    table = bt.decide(result, cost={"a": 50, "b": 250}, value=100)
    assert table.attrs["choice"]["total"] == "a"
    np.testing.assert_allclose(table["statistical"].xs("net benefit", level=1), [150, 50], atol=2)
    assert bt.decide(result, threshold=-1).attrs["choice"]["total"] == "b"
    pair = bt.decide(result, cost={"a": 50, "b": 250}, arm="b", versus="a")
    assert pair.loc[("b vs a", "cost per unit"), "statistical"] == pytest.approx(200, rel=0.02)
    with pytest.raises(bt.BayesTransportError, match="none for 'b'"):
        bt.decide(result, cost={"a": 50})


def test_values_of_information_match_normal_closed_forms():
    fit = harbor_fit(harbor_rows(noise=10))
    fit = bt.fit(fit.model, seed=1, draws=5000)
    unmeasured = [bt.Unmeasured(n, bt.Prior("Normal", sigma=s)) for n, s in (("a", 2), ("b", 0.7))]
    result = bt.transport(fit, ridge(n=50), unmeasured=unmeasured)
    table = bt.value_of_information(result, cost=720, value=100, n=[50, 400])
    sd = result.uncertainty().loc[PAIR, "sd"]
    gap, unmixed = float(result.effect().mean()) - 7.2, sd["total"] ** 2 - sd["target mix"] ** 2
    spreads = {
        ("perfect", "everything"): sd["total"],
        ("perfect", "subgroup effects"): sd["trial data"],
        ("perfect", "target mix"): sd["target mix"],
        ("perfect", "delta: a"): 2,
        ("perfect", "delta: b"): 0.7,
    }
    for n in (50, 400):
        spreads["study", f"pilot of {n}"] = unmixed / np.sqrt(unmixed + 4 * 100 / n)
        spreads["study", f"survey of {n}"] = sd["target mix"] * np.sqrt(n / (n + 51))
    for row, spread in spreads.items():
        # A slope's standard error is 2.4 over the root of 20,000, and the value takes 0.4 of it.
        assert table.loc[row, "value"] == pytest.approx(100 * normal_value(gap, spread), abs=2.7), (
            row
        )
    assert table.attrs["ranking"] == ["delta: a", "subgroup effects", "delta: b", "target mix"]


def test_what_cannot_matter_is_worth_nothing_even_at_the_margin(fit):
    result = bt.transport(fit, ridge())
    table = bt.value_of_information(result, threshold=float(result.effect().mean()))["value"]
    assert table["perfect", "everything"] > 1
    assert table["perfect", "delta: baseline"] == table["perfect", "target mix"] == 0
    assert table["study", "survey of 100"] == 0
    assert "nothing" in repr(bt.value_of_information(result, threshold=-50))


def test_information_on_several_arms_and_after_loading(tmp_path):
    result = three_arms(better="lower")
    result.save(tmp_path / "result.nc")
    table = bt.value_of_information(
        bt.load(tmp_path / "result.nc"), cost={"a": 150, "b": 250}, value=100
    )
    worth = -100 * result.effect().to_numpy().reshape(-1, 2) - [150, 250]
    perfect = worth.max(axis=1).clip(0).mean() - worth.mean(axis=0).max()
    assert table.loc[("perfect", "everything"), "value"] == pytest.approx(perfect)
    assert 0.8 < table.loc[("study", "pilot of 1,000"), "share"] <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": 500}, "value="),
        ({"value": -1}, "above 0"),
        ({"cost": "500", "value": 1}, "must be a number"),
        ({"threshold": -1, "scale": "ratio"}, "off the ratio scale"),
        ({"n": 0.5}, "whole number"),
    ],
)
def test_bad_stakes_are_refused(fit, options, message):
    with pytest.raises(bt.BayesTransportError, match=message):
        bt.value_of_information(bt.transport(fit, ridge()), **options)
