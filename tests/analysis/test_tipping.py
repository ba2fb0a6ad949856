import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import bayestransport as bt
from tests.analysis.sensitivity_cases import groups, logit_result, risk_fit
from tests.harbor import harbor_fit, harbor_rows, ridge


def known(result, unmeasured, **options):
    return bt.transport(result.fit, result.target, unmeasured=unmeasured, **options)


@pytest.mark.parametrize("unmeasured", ["default", None, -3])
def test_ridge_tips_at_minus_2_6_whatever_its_own_delta(unmeasured):
    result = bt.transport(harbor_fit(harbor_rows(noise=3)), ridge(), unmeasured=unmeasured)
    tipping = bt.tipping_point(result, threshold=5)
    draws = result.effect(uncertainty="statistical")
    assert tipping.delta == pytest.approx(-2.6, abs=0.1)
    assert tipping.delta == pytest.approx(5 - np.median(draws))
    assert tipping.delta_in_outcome_units == pytest.approx(tipping.delta)
    assert tipping.limit == pytest.approx(5 - np.quantile(draws, 0.025))
    assert tipping.curve.index.min() < tipping.delta


@pytest.mark.parametrize("baseline", [None, bt.Baseline(events=60, n=100, arm=1)])
@pytest.mark.parametrize(
    ("scale", "threshold"), [("difference", -0.1), ("ratio", 1.0), ("log_odds_ratio", 0.2)]
)
def test_transporting_with_the_tipping_delta_lands_on_the_threshold(scale, threshold, baseline):
    result = logit_result(baseline=baseline)
    tipping = bt.tipping_point(result, threshold=threshold, scale=scale)
    row = tipping.curve.iloc[123]
    for delta, level, value in [
        (tipping.delta, 0.5, threshold),
        (tipping.limit, 0.025, threshold),
        (row.name, 0.975, row["upper"]),
    ]:
        draws = known(result, delta, baseline=baseline).effect(scale)
        assert np.quantile(draws, level) == pytest.approx(value, abs=0.005 * float(draws.std()))


def test_a_threshold_that_no_risk_can_reach():
    tipping = bt.tipping_point(bt.transport(risk_fit(), groups()), threshold=-0.3)
    assert (tipping.delta, tipping.reachable) == (-np.inf, False)
    assert "unreachable" in repr(tipping)


def test_a_shared_difference_cannot_tip_through_a_negative_risk():
    baseline = bt.Baseline(mean=0.12, carry="difference")
    result = bt.transport(risk_fit(), groups(), baseline=baseline, unmeasured=None)
    assert not bt.tipping_point(result, threshold=-0.15).reachable
    assert bt.tipping_point(result, threshold=-0.11).reachable


def test_several_arms_and_a_plain_outcome():
    result = bt.transport(risk_fit((0.2, 0.1, 0.3)), groups())
    with pytest.raises(bt.BayesTransportError, match="arm="):
        bt.tipping_point(result, threshold=0)
    tipping = bt.tipping_point(result, threshold=0, arm=1, versus=2)
    assert tipping.delta == pytest.approx(logit(0.3) - logit(0.1), abs=1e-3)
    assert tipping.delta_in_outcome_units == pytest.approx(0.2, abs=1e-3)
    plain = bt.tipping_point(bt.transport(risk_fit((0.2,)), groups()), threshold=0.5)
    assert plain.delta == pytest.approx(-logit(0.2), abs=1e-3)


def test_a_restricted_result_that_was_stored(tmp_path):
    with pytest.warns(bt.BayesTransportWarning):
        result = bt.transport(risk_fit(), groups(a=0.3, b=0.2, c=0.5), unsupported="restrict")
    result.save(tmp_path / "result.nc")
    tipping = bt.tipping_point(bt.load(tmp_path / "result.nc"), threshold=1, scale="ratio")
    assert tipping.delta == pytest.approx(logit(0.2) - logit(0.1), abs=1e-3)


def test_the_contour_is_an_unmeasured_modifier():
    result = logit_result()
    tipping = bt.tipping_point(result, threshold=0)
    cell = tipping.contour(gaps=[0.1, 0.3], interactions=[-0.4, 0.1]).loc[0.3, -0.4]
    draws = known(result, bt.Unmeasured.modifier("u", gap=0.3, interaction=-0.4)).effect()
    assert cell["median"] == pytest.approx(np.median(draws))
    assert cell["above"] == pytest.approx((draws > 0).mean())
    assert tipping.contour()["median"].min() < 0 < tipping.contour()["median"].max()
    with pytest.raises(bt.BayesTransportError, match="proportions"):
        tipping.contour(gaps=[20])


@pytest.mark.parametrize(
    ("threshold", "scale"),
    [(5, "difference"), (0, "ratio"), (-1, "odds_ratio"), (np.nan, "ratio"), ("5", "difference")],
)
def test_a_threshold_off_its_scale(threshold, scale):
    with pytest.raises(bt.BayesTransportError, match="threshold="):
        bt.tipping_point(bt.transport(risk_fit(), groups()), threshold=threshold, scale=scale)


def test_preparation_moved_ridge_further_than_it_takes_to_tip():
    tipping = bt.tipping_point(bt.transport(harbor_fit(), ridge()), threshold=5)
    row = tipping.benchmarks.loc["prep"]
    assert row[["mean", "delta", "multiple"]].tolist() == pytest.approx([4, 4, 0.65], abs=0.03)


def test_survival_tips_at_the_log_hazard_ratio():
    rng, arm = np.random.default_rng(0), np.arange(800) % 2
    times = rng.exponential(np.exp(0.5 * arm))
    rows = pd.DataFrame({"arm": arm, "t": np.minimum(times, 3), "died": times < 3})
    fit = bt.fit(bt.Model(bt.Trial(rows, outcome="t", event="died", treatment="arm")), seed=1)
    result = bt.transport(fit, groups(), quantity=bt.SurvivalAt(1))
    logs = result.effect("log_hazard_ratio", uncertainty="statistical")
    assert bt.tipping_point(result, threshold=0).delta == pytest.approx(-np.median(logs), abs=1e-3)
    # With no effect the risks are equal too, so the bound is that of their ratio.
    risks = 1 - result.arm_means(uncertainty="statistical")
    ratio = np.median(risks[:, 0] / risks[:, 1])
    strength = bt.e_value(result, scale="hazard_ratio").estimate
    assert strength == pytest.approx(ratio**0.5 + (ratio - 1) ** 0.5, abs=1e-3)


def test_a_baseline_on_the_treated_arm_limits_the_reach():
    result = bt.transport(risk_fit(), groups(), baseline=bt.Baseline(mean=0.1, arm=1))
    assert not bt.tipping_point(result, threshold=0.2).reachable
