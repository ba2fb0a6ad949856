"""Past follow-up: trends, parametric hazards, waning, a life table, discounting and draws."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayestransport as bt
from tests.checks import Z, fitted
from tests.reporting.commands import answer

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")
ANYONE = bt.Target.from_rows({"anyone": [1]})
MONTHS = np.linspace(0, 480, 9601)
CUMULATIVE = {
    "exponential": lambda t: t / 50,
    "weibull": lambda t: (t / 55) ** 1.5,
    "gompertz": lambda t: 0.32 * np.expm1(0.025 * t),
    "falling": lambda t: (t / 70) ** 0.6,
    "humped": lambda t: np.log1p((t / 18) ** 2),
}
LIVES = pd.DataFrame(
    [(a, s, k * 2e-5 * 1.1**a) for s, k in (("f", 1), ("m", 2)) for a in range(40, 111)],
    columns=["age", "sex", "mx"],
)


def rows(shape, n=3000):
    """The hazard ratio is 0.7, and follow-up ends at 36 months."""
    rng, arm = np.random.default_rng(0), np.arange(n) % 2
    time = np.interp(rng.exponential(size=n) / 0.7**arm, CUMULATIVE[shape](MONTHS), MONTHS)
    people = {"age": rng.integers(55, 75, n), "sex": rng.choice(["f", "m"], n)}
    return pd.DataFrame({"arm": arm, "months": time.clip(max=36), "died": time < 36} | people)


@cache
def fit_of(shape, **options):
    trial = bt.Trial(rows(shape), outcome="months", event="died", treatment="arm")
    return fitted(trial, draws=250, **options)


def carried(fit, quantity, target=ANYONE):
    return bt.transport(fit, target, quantity=quantity, unmeasured=None)


@pytest.mark.parametrize("shape", ["weibull", "falling", "humped"])
def test_the_trend_continues_and_the_interval_widens(shape):
    result = carried(fit_of(shape), bt.RestrictedMean(480, extrapolate=True))
    truth = np.trapezoid(np.exp(-CUMULATIVE[shape](MONTHS)), MONTHS)
    assert 0.002 < (result.mean_outcome().sel(arm=0) < truth).mean() < 0.998
    curves = bt.survival_draws(result, [30, 36, 60, 66, 120, 132]).sel(arm=0).to_numpy()
    logs = np.log(-np.diff(np.log(curves))[..., ::2] / [6, 6, 12]).reshape(-1, 3)
    assert (np.diff(stats.iqr(logs, axis=0)) > 0).all()
    assert (np.median(logs[:, 2] - logs[:, 0]) > 0) == (shape == "weibull")


@pytest.mark.parametrize("form", ["exponential", "weibull", "gompertz"])
def test_a_parametric_hazard_recovers_its_own_mean(form):
    fit = fit_of(form, hazard=form, proportional=True)
    means = carried(fit, bt.RestrictedMean(480, extrapolate=True)).mean_outcome()
    for arm in (0, 1):
        truth = np.trapezoid(np.exp(-CUMULATIVE[form](MONTHS) * 0.7**arm), MONTHS)
        own = means.sel(arm=arm)
        assert abs(own.mean() - truth) < Z * own.std() < truth / 3


@pytest.mark.parametrize("shape", [0.4, 3.0])
def test_a_weibull_has_the_shape_of_maximum_likelihood(shape):
    time = np.random.default_rng(1).weibull(shape, 2000)
    trial = bt.Trial({"t": time.clip(max=1), "e": time < 1}, outcome="t", event="e", treatment=None)
    draws = fitted(trial, hazard="Weibull").idata.posterior["hazard_shape"] + 1
    data = stats.CensoredData.right_censored(time.clip(max=1), time >= 1)
    assert abs(draws.mean() - stats.weibull_min.fit(data, floc=0)[0]) < draws.std() / 4


def exponential_rates(**terms):
    fit = fit_of("exponential", hazard="exponential", **terms)
    survival = carried(fit, bt.SurvivalAt(1)).mean_outcome().to_numpy()
    return fit, -np.log(survival[..., 0]), -np.log(survival[..., 1])


def test_waning_and_discounting_have_their_closed_forms():
    fit, control, treated = exponential_rates()

    def of_treated(quantity, *time, **options):
        own = quantity(*time, extrapolate=True, **options)
        return carried(fit, own).mean_outcome().sel(arm=1).to_numpy()

    ended = of_treated(bt.SurvivalAt, 100, waning=40)
    np.testing.assert_allclose(ended, np.exp(-40 * treated - 60 * control))
    between = (treated - control) / np.log(treated / control)
    waned = of_treated(bt.SurvivalAt, 100, waning=(40, 70))
    np.testing.assert_allclose(waned, np.exp(-40 * treated - 30 * (between + control)), rtol=1e-4)
    rate = treated + np.log(1.035) / 12
    discounted = of_treated(bt.RestrictedMean, 480, discount=0.035, per_year=12)
    np.testing.assert_allclose(discounted, -np.expm1(-480 * rate) / rate)


def test_delta_wanes_with_the_effect():
    fit, _, _ = exponential_rates()
    result = bt.transport(fit, ANYONE, quantity=bt.SurvivalAt(90, extrapolate=True, waning=40))
    curves = bt.survival_draws(result, [40, 90]).to_numpy()
    later = curves[..., 1] / curves[..., 0]
    np.testing.assert_allclose(later[..., 0], later[..., 1])


def test_a_life_table_ages_each_person_and_survives_a_file(tmp_path):
    fit = fit_of("exponential", hazard="exponential", prognostic=("age", "sex"), flexible=False)
    table = bt.LifeTable(LIVES, age="age", rate="mx", by="sex")
    quantity = bt.SurvivalAt(276, extrapolate=True, background=table, per_year=12)
    alone = []
    for age, sex in ((60, "f"), (70, "m")):
        target = bt.Target.from_rows({"age": [age], "sex": [sex]})
        rate = -np.log(carried(fit, bt.SurvivalAt(1), target).mean_outcome())
        later = LIVES.set_index(["sex", "age"])["mx"][sex].loc[age + 3 : age + 22].to_numpy()
        alone.append(carried(fit, quantity, target).mean_outcome())
        np.testing.assert_allclose(alone[-1], np.exp(-276 * rate - (later - later[0]).sum()))
    both = bt.Target.from_shares({"age": [60, 70], "sex": ["f", "m"], "p": [0.5] * 2}, share="p")
    result = carried(fit, quantity, both)
    np.testing.assert_allclose(result.mean_outcome(), sum(alone) / 2)
    result.save(tmp_path / "result.nc")
    again = bt.survival_draws(bt.load(tmp_path / "result.nc"), [276])
    np.testing.assert_allclose(again[..., 0], result.mean_outcome(), rtol=0.01)


def test_draws_are_falling_curves_that_pair_with_the_result():
    fit = fit_of("weibull", modifiers="age")
    target = bt.Target.from_rows({"age": np.linspace(56, 73, 200)})
    result = bt.transport(fit, target, quantity=bt.RestrictedMean(480, extrapolate=True))
    draws = bt.survival_draws(result, np.arange(481))
    assert draws.dims == ("chain", "draw", "arm", "time")
    assert (draws[..., 0] == 1).all()
    assert (draws.diff("time") <= 0).all()
    np.testing.assert_allclose(integrate.trapezoid(draws), result.mean_outcome(), rtol=2e-3)


def test_the_command_line_writes_draws(tmp_path):
    rows("weibull", 400).to_csv(tmp_path / "trial.csv", index=False)
    LIVES.query("sex == 'f'").to_csv(tmp_path / "lives.csv", index=False)
    (tmp_path / "analysis.toml").write_text("""
        trial = { data = "trial.csv", outcome = "months", event = "died", treatment = "arm" }
        model = { hazard = "weibull" }
        fit = { draws = 100 }
        target = { data = "trial.csv" }
        tables.survival_draws.times = { to = 120, step = 1 }
        [transport.quantity]
        restricted_mean = 120
        extrapolate = true
        waning = [36, 60]
        discount = 0.035
        per_year = 12
        background = { data = "lives.csv", age = "age", rate = "mx", start = 65 }
    """)
    answer("run", tmp_path / "analysis.toml", "--out", tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/survival_draws.csv")
    assert list(table) == ["chain", "draw", "arm", *map(str, range(121))]
    assert len(table) == 4 * 100 * 2
    assert "beside what was observed" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: bt.RestrictedMean(9, discount=3.5, per_year=1), "give 0.035"),
        (lambda: bt.RestrictedMean(9, discount=0.035), "needs per_year="),
        (lambda: bt.SurvivalAt(9, waning=(5, 2)), "starts to wane"),
        (lambda: bt.LifeTable(LIVES, age="age", rate="mx"), "one for each age"),
        (lambda: bt.LifeTable(LIVES[:70:5], age="age", risk="mx"), "single years"),
        (lambda: bt.LifeTable({"a": [1, 2], "q": [0.1, 12]}, age="a", risk="q"), "12 in row 2"),
        (lambda: fit_of("weibull", hazard="lognormal"), "gompertz"),
    ],
)
def test_slips_are_refused(make, words):
    with pytest.raises(bt.BayesTransportError, match=words):
        make()
