import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayestransport as bt
from bayestransport.outcomes.survival import likelihood
from tests import simulate
from tests.checks import assert_mean, assert_same_distribution, fitted
from tests.outcomes.kernels import assert_coherent

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")
ANYONE = bt.Target.from_rows({"anyone": [1]})


def kaplan_meier(time, event, at):
    curve = stats.ecdf(stats.CensoredData.right_censored(time, event == 0)).sf
    return curve.evaluate(at)


def test_curves_follow_kaplan_meier_on_ist_and_memory_stays_small(shared):
    rows = pd.read_csv(shared / "data/ist/ist.csv").dropna(subset="TD")
    tracemalloc.start()
    fit = fitted(
        bt.Trial(rows, outcome="TD", event="DIED", treatment="aspirin"),
        modifiers=["AGE", "RCONSC"],
        prognostic="RSBP",
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.engine == "direct"
    assert peak < 200e6  # rows by draws alone would be 620 MB
    times = [1, 7, 14, 30, 90, 180]
    curves = bt.survival_curves(
        bt.transport(fit, bt.Target.from_rows(rows), quantity=bt.SurvivalAt(180)), times=times
    )
    for arm, own in rows.groupby("aspirin"):
        curve = curves.xs((arm, "statistical"))
        assert (
            abs(curve["mean"] - kaplan_meier(own["TD"], own["DIED"], times)) < 2 * curve["sd"]
        ).all()
        assert (curves.xs((arm, "total"))["sd"] > curve["sd"]).all()


@pytest.fixture(scope="module")
def crossing():
    """Weibull hazards that fall in one arm and rise in the other."""
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=6000)
    time, end = rng.weibull(np.where(arm, 0.6, 1.8)), rng.uniform(1, 4, 6000)
    rows = pd.DataFrame({"arm": arm, "y": np.minimum(time, end), "event": time <= end})
    return fitted(simulate.trial("survival", rows))


@pytest.mark.parametrize("time", [0.7, 1.3])
def test_crossing_hazards_give_the_true_restricted_mean_difference(crossing, time):
    truth = integrate.quad(lambda t: np.exp(-(t**0.6)) - np.exp(-(t**1.8)), 0, time)[0]
    effect = bt.transport(
        crossing, ANYONE, quantity=bt.RestrictedMean(time), unmeasured=None
    ).effect()
    assert abs(effect.mean() - truth) < 3.5 * effect.std() < abs(truth)


def test_the_restricted_mean_is_the_area_under_the_curve_and_the_median_is_on_it(crossing):
    result = bt.transport(crossing, ANYONE, quantity=bt.RestrictedMean(2))
    curve = bt.survival_curves(result, times=np.linspace(0, 2, 1001)).xs((1, "total"))["mean"]
    assert float(result.mean_outcome().sel(arm=1).mean()) == pytest.approx(
        np.trapezoid(curve, curve.index), abs=1e-4
    )
    medians = bt.median_survival(result).xs("statistical", level=1)
    for arm, shape in (("0", 1.8), ("1", 0.6)):
        row = medians.loc[arm]
        assert abs(row["median"] - np.log(2) ** (1 / shape)) < row["upper"] - row["lower"]


def test_a_median_that_is_not_reached_is_blank():
    rows = simulate.trial_rows("survival", 2000)
    rows = rows.assign(event=rows["event"] * (rows["y"] < 0.3), y=rows["y"].clip(upper=0.3))
    result = bt.transport(
        fitted(simulate.trial("survival", rows)),
        ANYONE,
        quantity=bt.SurvivalAt(0.3),
        unmeasured=None,
    )
    assert bt.median_survival(result)["median"].isna().all()


def test_zero_times_keep_their_events():
    rows = simulate.trial_rows("survival", 2000)
    rows.loc[:299, ["y", "event"]] = [0, 1]
    result = bt.transport(
        fitted(simulate.trial("survival", rows), proportional=False),
        ANYONE,
        quantity=bt.SurvivalAt(0.4),
        unmeasured=None,
    )
    for arm, own in rows.groupby("arm"):
        survival = result.mean_outcome().sel(arm=arm)
        assert (
            abs(survival.mean() - kaplan_meier(own["y"], own["event"], 0.4)) < 1.5 * survival.std()
        )


def test_times_past_follow_up_are_refused_unless_asked_for(crossing):
    with pytest.raises(
        bt.BayesTransportError, match=r"past the end of follow-up.*extrapolate=True"
    ):
        bt.transport(crossing, ANYONE, quantity=bt.SurvivalAt(9))
    assert (
        "trend is continued"
        in bt.transport(crossing, ANYONE, quantity=bt.SurvivalAt(9, extrapolate=True)).warnings[0]
    )
    with pytest.raises(bt.BayesTransportError, match="SurvivalAt"):
        bt.transport(crossing, ANYONE)


def test_a_baseline_of_events_is_matched_and_carries_to_the_whole_curve(crossing):
    result = bt.transport(
        crossing, ANYONE, quantity=bt.SurvivalAt(1), baseline=bt.Baseline(events=2000, n=10_000)
    )
    assert_mean(result.mean_outcome().sel(arm=0), 0.8, slack=1e-4)
    assert bt.survival_curves(result, times=[0.5, 1]).loc[
        (0, "total", 1.0), "mean"
    ] == pytest.approx(0.8, abs=1e-3)


def test_reconstructed_rows_without_covariates_are_a_trial():
    rows = simulate.trial_rows("survival")
    paper = bt.PublishedArms(rows, treatment="arm", time="y", event="event")
    fits = fitted(paper), fitted(simulate.trial("survival", rows), seed=2)
    assert_same_distribution(*(simulate.carried(fit).effect() for fit in fits))


def test_reconstructed_rows_keep_their_likelihood_in_two_times_a_run(monkeypatch):
    rows, summaries = simulate.trial_rows("survival", 1000), {"x": {"mean": 0, "sd": 1}}
    paper = bt.PublishedArms(rows, treatment="arm", time="y", event="event", summaries=summaries)

    def model():
        return bt.Model(paper, prognostic="x", hazard="exponential", flexible=False)

    assert_coherent(model())
    points = np.random.default_rng(0).normal(0, 0.5, (5, model().description.predictor.size))
    (few,) = model().likelihoods
    monkeypatch.setattr(likelihood, "_RUNS", 1000)
    (every,) = model().likelihoods
    assert 5 * few.footprint < every.footprint
    assert np.ptp(few.evaluate(points, {}) - every.evaluate(points, {})) < 0.05


def test_both_engines_agree_with_reconstructed_rows():
    paper = bt.PublishedArms(
        simulate.trial_rows("survival", 60, seed=3),
        treatment="arm",
        time="y",
        event="event",
        summaries={"group": {"a": 0.2, "b": 0.3, "c": 0.5}},
    )
    fixed = bt.Priors(study_sd=0, baseline_sd=1)
    model = bt.Model(
        [simulate.trial("survival", simulate.trial_rows("survival", 150)), paper],
        modifiers="group",
        flexible=False,
        priors=fixed,
    )
    fits = [bt.fit(model, seed=1, engine="direct"), bt.fit(model, seed=1, engine="nuts", draws=500)]
    assert_same_distribution(*(simulate.carried(fit, unmeasured=None).effect() for fit in fits))


def test_arms_get_shapes_of_their_own_unless_the_model_is_prespecified(crossing):
    def has_arm_shape(trial, **options):
        return "arm_hazard_shape" in bt.Model(trial, **options).priors.index

    assert not has_arm_shape(crossing.model.evidence, proportional=True)
    assert not has_arm_shape(crossing.model.evidence, flexible=False)
    assert has_arm_shape(simulate.trial("survival"), flexible=False, proportional=False)
    assert has_arm_shape(simulate.trial("survival"))


TIMES = {
    "yearly visits": (lambda rng, arm: np.ceil(rng.exponential(1 + 1.5 * arm)), 5, [1, 2, 4]),
    "whole years from 0": (lambda rng, arm: np.floor(rng.exponential(1 + 1.5 * arm)), 5, [1, 2, 4]),
    "no early events": (
        lambda rng, arm: rng.weibull(6, len(arm)) * (1 + 0.1 * arm),
        1.2,
        [0.3, 0.5, 1],
    ),
    "a plateau": (
        lambda rng, arm: np.where(
            rng.random(len(arm)) < 0.6, np.inf, rng.exponential(size=len(arm))
        ),
        50,
        [1, 5, 49],
    ),
}


@pytest.mark.parametrize("shape", TIMES)
def test_curves_follow_kaplan_meier_whatever_the_shape(shape):
    draw, end, times = TIMES[shape]
    arm = np.arange(3000) % 2
    time = draw(np.random.default_rng(0), arm)
    rows = pd.DataFrame({"arm": arm, "y": np.minimum(time, end), "event": time <= end})
    result = bt.transport(
        fitted(simulate.trial("survival", rows), draws=300), ANYONE, quantity=bt.SurvivalAt(1)
    )
    curves = bt.survival_curves(result, times=times)
    for label, own in rows.groupby("arm"):
        curve = curves.xs((label, "statistical"))
        assert (
            abs(curve["mean"] - kaplan_meier(own["y"], own["event"], times))
            < 3 * curve["sd"] + 0.002
        ).all()
