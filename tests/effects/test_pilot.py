import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayestransport as bt
from tests.harbor import harbor_fit, harbor_rows, harbor_trial, ridge

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")
ANYONE = bt.Target.from_rows(pd.DataFrame({"id": [1, 2]}))
DELTA = bt.Prior("Normal", sigma=0.3)


def two_arms(effect, se, base=0.0, size=400):
    """A difference of exactly `effect`, with exactly this standard error."""
    arm = np.arange(size) % 2
    noise = pd.Series(np.random.default_rng(size).normal(size=size)).groupby(arm)
    noise = noise.transform(lambda e: (e - e.mean()) / e.std()) * se * np.sqrt(size) / 2
    return pd.DataFrame({"arm": arm, "y": base + effect * arm + noise})


def fit_of(rows, terms=(), **roles):
    trial = bt.Trial(rows, outcome="y", treatment="arm", **roles)
    return bt.fit(bt.Model(trial, modifiers=terms), seed=1, progress=False)


def estimate(value, se, scale="difference", **options):
    table = pd.DataFrame({"e": [value], "se": [se]})
    return bt.PublishedEffects(table, estimate="e", se="se", scale=scale, **options)


def events(control, treated, size):
    counts = [size - control, control, size - treated, treated]
    return pd.DataFrame({"arm": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": counts})


def assert_normal(draws, mean, sd, slack=0.0):
    """Four standard errors at 1,000 effective draws."""
    assert float(draws.mean()) == pytest.approx(mean, abs=(0.13 + slack) * sd)
    assert float(draws.std()) == pytest.approx(sd, rel=0.09)


@pytest.fixture(scope="module")
def fit():
    return fit_of(two_arms(5, 1))


@pytest.mark.parametrize("form", ["rows", "estimate"])
@pytest.mark.parametrize(("seen", "se"), [(5, 0.3), (6, 2), (6, 0.003), (16, 0.3)])
def test_trial_and_delta_are_updated_jointly(fit, form, seen, se):
    pilot = two_arms(seen, se, base=4) if form == "rows" else estimate(seen, se)
    result = bt.transport(fit, ANYONE, unmeasured=DELTA, pilot=pilot)
    for uncertainty, variance in (("total", 1.09), ("statistical", 1.0)):
        precision = 1 / variance + se**-2
        mean = (5 / variance + seen / se**2) / precision
        # A conflict magnifies the Monte Carlo error of the trial's own SD.
        assert_normal(
            result.effect(uncertainty=uncertainty), mean, precision**-0.5, 0.3 * (seen > 9)
        )
    assert result.effect().shape == (4, 1000)
    assert len(np.unique(result.effect())) > 2000
    assert result.pilot_check.loc["1 vs 0", "conflict"] == (seen == 16)
    assert any("10.0 SDs" in w or "conflicts" in w for w in result.warnings) == (seen == 16)
    assert result.pilot_check.loc["1 vs 0", "sd"] == pytest.approx(np.sqrt(1.09 + se**2), rel=0.1)


@pytest.mark.parametrize("se", [0.5, 0.02])
def test_default_and_bounded_deltas_match_quadrature(fit, se):
    rng = np.random.default_rng(0)
    effect, z = rng.normal(5, 1, 2_000_000), rng.normal(size=(2, 2_000_000))
    priors = {
        "default": effect * (1 + 0.35 * z[0]) + z[1],
        bt.Prior("Uniform", lower=-3, upper=0): effect - 3 * special.ndtr(z[0]),
    }
    for unmeasured, prior in priors.items():
        weights = stats.norm.pdf(prior, 2, se)
        mean = np.average(prior, weights=weights)
        result = bt.transport(fit, ANYONE, unmeasured=unmeasured, pilot=two_arms(2, se))
        assert_normal(
            result.effect(), mean, np.average((prior - mean) ** 2, weights=weights) ** 0.5
        )
        trial_part = result.idata.posterior["treatment_effect"].mean()
        assert float(trial_part) == pytest.approx(np.average(effect, weights=weights), abs=0.13)


def test_one_arm_moves_only_the_baseline(fit, tmp_path):
    rows = two_arms(9, 0.5, base=7)
    plain = bt.transport(fit, ANYONE)
    rows[rows.arm == 1].to_csv(tmp_path / "treated.csv", index=False)
    controls = bt.Trial(rows[rows.arm == 0], outcome="y", treatment=None)
    for pilot, arm, mean in ((controls, 0, 7), (tmp_path / "treated.csv", 1, 16)):
        result = bt.transport(fit, ANYONE, pilot=pilot)
        for uncertainty in ("total", "statistical"):
            options = {"uncertainty": uncertainty}
            np.testing.assert_allclose(result.effect(**options), plain.effect(**options), atol=1e-9)
            assert_normal(result.mean_outcome(**options).sel(arm=arm), mean, 0.5 / np.sqrt(2))


@pytest.mark.parametrize(("control", "treated"), [(12, 9), (3, 0), (0, 0)])
def test_a_binary_pilot_has_its_own_intercept(control, treated):
    fit = fit_of(events(100, 60, 300), count="n")
    result = bt.transport(fit, ANYONE, unmeasured=DELTA, pilot=events(control, treated, 60))
    rng = np.random.default_rng(0)
    base, effect = np.repeat(fit.draws.coefficients, 200, axis=0).T
    trial = special.logit(np.repeat(fit_means(fit), 200, axis=0))
    shift = rng.normal(0, 2.5, len(base))
    p0, p1 = special.expit(
        [trial[:, 0] + shift, trial[:, 1] + shift + rng.normal(0, 0.3, len(effect))]
    )
    weights = stats.binom.pmf(control, 60, p0) * stats.binom.pmf(treated, 60, p1)
    mean = np.average(p1 - p0, weights=weights)
    sd = np.average((p1 - p0 - mean) ** 2, weights=weights) ** 0.5
    assert float(result.effect().mean()) == pytest.approx(mean, abs=0.13 * sd)
    assert float(result.effect().std()) == pytest.approx(sd, rel=0.2)  # skewed without events


def fit_means(fit):
    return bt.transport(fit, ANYONE, unmeasured=None).arm_means()


def test_randomized_clusters_count_as_clusters(fit):
    rows = two_arms(5, 0.1, size=2000).assign(room=np.arange(2000) % 40)
    rooms = two_arms(0, 1, size=40)["y"].to_numpy()
    rows["y"] += rooms[rows.room]
    pilot = bt.Trial(rows, outcome="y", treatment="arm", cluster="room")
    result = bt.transport(fit, ANYONE, unmeasured=bt.Prior("Normal", sigma=30), pilot=pilot)
    # With the clusters' SD unknown, the SE of 1 is that of a t with about 37 degrees of freedom.
    assert_normal(result.effect(), 5, 1.04)


def test_a_sample_of_the_target_also_settles_its_mix():
    rows = two_arms(7, 0.1, base=55).rename(columns={"y": "score"})
    rows["arm"] = np.where(rows.arm, "tutoring", "usual")
    result = bt.transport(harbor_fit(), ridge(n=30), pilot=rows)
    assert_normal(result.effect(), 7, 0.1)


def test_a_pilot_is_read_at_its_own_covariates():
    fit = harbor_fit()
    # Mostly well prepared, so its crude effect is 0.6, and Ridge's is 7.6 less the same 3.
    pilot = harbor_trial(harbor_rows(400, effects=(7, -1), seed=3))
    result = bt.transport(fit, ridge(), unmeasured=bt.Prior("Normal", sigma=5), pilot=pilot)
    assert float(result.effect().mean()) == pytest.approx(4.6, abs=0.05)
    local = bt.Unmeasured("local", bt.Prior("Normal", sigma=5), where="prep == 'less'")
    result = bt.transport(fit, ridge(), unmeasured=local, pilot=harbor_rows(400, effects=(7, 2)))
    assert float(result.effect().mean()) == pytest.approx(5.5, abs=0.05)


def test_a_conflict_widens_the_spread_between_studies():
    sites = [
        two_arms(5 + gap, 0.5, size=400 + 2 * i).assign(s=i)
        for i, gap in enumerate([-0.3, 0, 0.3] * 4)
    ]
    fit = fit_of(pd.concat(sites), study="s")
    result = bt.transport(fit, ANYONE, pilot=estimate(12, 0.2))
    assert 11.5 < result.effect().mean() < 12
    assert result.idata.posterior["study_sd"].mean() > 3 * fit.idata.posterior["study_sd"].mean()


def test_times_to_an_event():
    def times(ratio, size, rate):
        rng, arm = np.random.default_rng(size), np.arange(size) % 2
        time = rng.exponential(1 / (rate * ratio**arm))
        return pd.DataFrame({"arm": arm, "y": np.minimum(time, 2), "died": time < 2})

    fit, pilot = fit_of(times(0.8, 1000, 0.5), event="died"), times(0.5, 4000, 1.0)
    options = {"unmeasured": bt.Prior("Normal", sigma=2), "quantity": bt.SurvivalAt(1)}
    result = bt.transport(fit, ANYONE, pilot=pilot, **options)
    alive = (pilot.y > 1).groupby(pilot.arm).mean()
    np.testing.assert_allclose(result.arm_means().mean(axis=0), alive, atol=0.025)
    result = bt.transport(fit, ANYONE, pilot=estimate(-0.7, 0.05, "log_hazard_ratio"), **options)
    assert_normal(result.effect("log_hazard_ratio"), -0.7, 0.05)


def test_a_result_with_a_pilot_is_stored(tmp_path):
    rows = harbor_rows(200, noise=5).drop(columns="prep")
    result = bt.transport(harbor_fit(), ridge(n=50), pilot=rows)
    result.save(tmp_path / "result.nc")
    loaded = bt.load(tmp_path / "result.nc")
    assert repr(loaded) == repr(result)
    pd.testing.assert_frame_equal(loaded.pilot_check, result.pilot_check, check_index_type=False)
    assert "trial data and pilot" in loaded.uncertainty().index.get_level_values("source")


@pytest.mark.parametrize(
    ("pilot", "message"),
    [
        (events(5, 5, 20).rename(columns={"y": "z"}), "lacks 'y'"),
        (events(5, 5, 20).assign(arm=[0, 0, 2, 2]), "pilot's arm"),
        (events(5, 5, 20).assign(y=[0, 1, 0, 3]), "0 or 1"),
        (estimate(0.1, 0.1, "log_hazard_ratio"), "time to an event"),
        ([1, 2], "Give a Trial"),
    ],
)
def test_bad_pilots_are_refused(pilot, message):
    with pytest.raises(bt.BayesTransportError, match=message):
        bt.transport(fit_of(events(100, 60, 300), count="n"), ANYONE, pilot=pilot)


def test_a_pilot_teaches_the_effect_at_a_level_that_the_trial_lacks():
    table = pd.DataFrame({"prep": ["less", "more", "Evening"], "share": [0.35, 0.15, 0.5]})
    pilot = harbor_rows(800, noise=3)
    evening = harbor_rows(800, noise=3, effects=(-2, -2)).query("prep == 'more'")
    pilot = pd.concat([pilot, evening.assign(prep="evening")])
    target, fit = bt.Target.from_shares(table, share="share"), harbor_fit(harbor_rows(noise=10))
    result = bt.transport(fit, target, unsupported="extrapolate", pilot=pilot)
    for uncertainty in ("total", "statistical"):
        # The pilot alone gives 2.8 with this standard error, and the trial adds little.
        se = 6 * np.sqrt(0.35**2 / 160 + 0.15**2 / 640 + 0.5**2 / 640)
        assert_normal(result.effect(uncertainty=uncertainty), 2.8, se, slack=0.3)
