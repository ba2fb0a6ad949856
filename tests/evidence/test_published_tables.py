"""Multi-arm effects, medians, and the slips that people make in typing out a paper."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayestransport as bt
from bayestransport.evidence.quartiles import mean_from_quartiles
from tests.checks import Z, assert_mean, assert_sd, fitted
from tests.harbor import ridge

pytestmark = pytest.mark.filterwarnings("error::bayestransport.BayesTransportWarning")
WIDE = bt.Priors(effect=bt.Prior("Normal", sigma=100))
# An SD of 10, with 400 people on placebo and 100 on each drug.
S = np.sqrt(1.25)


def effects(table, **options):
    usual = {"estimate": "d", "se": "se", "scale": "difference", "arm": "arm"}
    return bt.PublishedEffects(pd.DataFrame(table), **usual | options)


def interval(lower, estimate, upper, scale):
    table = {"d": [estimate], "lo": [lower], "hi": [upper]}
    return effects(table, se=None, arm=None, lower="lo", upper="hi", scale=scale)


def arms(table, **options):
    return bt.PublishedArms(pd.DataFrame(table), treatment="arm", study="s", n="n", **options)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ({"arm": list("APB"), "d": [3, None, 5], "se": [S, 0.5, S]}, {}),
        ({"arm": list("PAB"), "d": [None, 3, 5], "se": [0.5, S, S]}, {"versus": "P"}),
        ({"arm": list("PAB"), "d": [None, 3, 5], "se": [None, S, S], "n": [4, 1, 1]}, {"n": "n"}),
        (
            {"arm": list("ABA"), "v": list("PPB"), "d": [3, 5, -2], "se": [S, S, 2**0.5]},
            {"versus": "v"},
        ),
        (
            {"arm": list("AB"), "d": [3, 5], "se": S, "n": 100, "m": 400},
            {"versus": "P", "n": "n", "versus_n": "m"},
        ),
    ],
)
def test_effects_that_share_a_comparator_take_its_own_variance(table, options):
    result = bt.transport(fitted(effects(table, **options), priors=WIDE), ridge(), unmeasured=None)
    assert_mean(result.effect(arm="B", versus="A"), 2)
    assert_sd(result.effect(arm="B", versus="A"), 2**0.5)
    assert_sd(result.effect(arm="B", versus="P"), S)


def test_parkinsons_contrasts_give_the_published_effects(shared):
    table = pd.read_csv(shared / "data/networks/parkinsons.csv")
    source = effects(table, estimate="diff", se="se_diff", arm="trtn", study="studyn", n="n")
    assert source.participants.count.sum() == pytest.approx(table["n"].sum())
    fit = fitted(source, priors=WIDE.updated(bt.Priors(study_sd=0)))
    result = bt.transport(fit, ridge(), unmeasured=None)
    published = {1: (0.52, 0.48), 2: (-1.30, 0.53), 3: (0.05, 0.33), 5: (-0.30, 0.21)}
    for arm, (mean, sd) in published.items():
        slack = 0.005 + 0.05 * sd  # their rounding and Monte Carlo error
        assert_mean(result.effect(arm=arm, versus=4), mean, slack=slack)
        assert_sd(result.effect(arm=arm, versus=4), sd, slack=slack)


TWICE = {"s": "North", "arm": [0, 1, 1], "r": [30, 10, 20], "n": [100, 50, 50]}
COUNTS = {"s": "T", "arm": [0, 1], "r": [50, 100], "n": [1000, 2000]}
MEANS = {"s": list("aabbcc"), "arm": [0, 1] * 3, "y": [50, 52] * 3, "n": 64}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: effects({"arm": list("AB"), "d": [3, 5], "se": S}), "share a comparator"),
        (
            lambda: effects({"arm": list("PAB"), "d": [None, 3, 5], "se": [2, S, S]}),
            "no variance of its own",
        ),
        (
            lambda: effects(
                {"arm": list("ABB"), "v": list("PPA"), "d": [3, 5, -2], "se": 1}, versus="v"
            ),
            "do not add up",
        ),
        (
            lambda: effects({"arm": list("AB"), "d": [None, 5], "se": 1}, versus="P"),
            "blank in row 1",
        ),
        (lambda: effects({"arm": list("PAB"), "d": [None, None, 5], "se": 1}), "blank in row 1"),
        (
            lambda: effects(
                {"arm": list("PAB"), "d": [None, 3, 5], "se": 1, "s": [1, 1, 2]}, study="s"
            ),
            "row 3.*no comparator",
        ),
        (lambda: interval(0.46, 0.62, 0.83, "log_hazard_ratio"), "scale='hazard_ratio'"),
        (lambda: interval(1.4, 2.5, 4.5, "log_odds_ratio"), "scale='odds_ratio'"),
        (lambda: interval(-0.7, -0.4, -0.1, "odds_ratio"), "scale='log_odds_ratio'"),
        (lambda: arms(TWICE, events="r"), r"Arm 1 is in row 2 \(study 'North'\).*row 3.*pool="),
        (
            lambda: arms(TWICE | {"x": [50, 51, 52]}, events="r", summaries={"age": "x"}),
            "pool=",
        ),
        (lambda: arms(COUNTS | {"t": 5}, events="r", exposure="t"), "total person-time"),
        (
            lambda: arms(MEANS | {"a": 51, "b": 53}, median="y", q1="a", q3="b"),
            "median='y' is 50 in row 1",
        ),
    ],
)
def test_a_table_that_cannot_be_meant_is_refused(make, message):
    with pytest.raises(bt.BayesTransportError, match=message):
        make()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: interval(0.55, 0.71, 1.89, "hazard_ratio"), "row 1.*symmetric"),
        (lambda: interval(0.05, 0.62, 1.19, "odds_ratio"), "log_odds_ratio"),
        (lambda: interval(1.1, 2.3, 8.5, "difference"), "symmetric"),
        (lambda: interval(0.91, 0.95, 0.99, "log_risk_ratio"), "may be a ratio"),
        (lambda: arms(COUNTS | {"t": [48, 51]}, events="r", exposure="t"), "follow-up"),
        (lambda: arms(COUNTS | {"t": 5, "n": 900}, events="r", exposure="t"), "follow-up"),
        (
            lambda: bt.Model(arms(MEANS | {"v": [9, 9, 1.2, 1.3, 11, 10]}, mean="y", sd="v")),
            "study 'b'.*standard error",
        ),
        (
            lambda: bt.Model(arms(MEANS | {"v": [1, 1, 1.2, 1.3, 11, 10]}, mean="y", se="v")),
            "study 'c'.*an SD",
        ),
    ],
)
def test_a_suspicious_table_is_warned_of(make, message):
    with pytest.warns(bt.BayesTransportWarning, match=message):
        make()


def test_rounded_and_exact_intervals_raise_no_alarm():
    from scipy.stats.contingency import odds_ratio

    rng = np.random.default_rng(1)
    for _ in range(40):
        logs = rng.normal(0, 0.7) + rng.uniform(0.1, 1) * np.array([-1, 0, 1])
        interval(*np.exp(logs).round(2), "odds_ratio")
        a, b = rng.integers(1, 12, 2)
        exact = odds_ratio([[a, 40 - a], [b, 40 - b]])
        lower, upper = exact.confidence_interval()
        interval(lower, exact.statistic, upper, "odds_ratio")


def test_declared_doses_pool_and_subgroups_need_no_declaration():
    merged = {"s": "North", "arm": [0, 1], "r": 30, "n": 100}
    one, two = (
        bt.transport(fitted(source), ridge(), unmeasured=None).effect()
        for source in (arms(merged, events="r"), arms(TWICE, events="r", pool="North"))
    )
    assert_sd(two, float(one.std()))
    by_sex = arms(TWICE | {"x": ["f", "f", "m"]}, events="r", summaries={"sex": "x"})
    assert len(by_sex.participants) == 3


@pytest.mark.parametrize(
    "written", [lambda p: p, lambda p: (100 * p).round(), lambda p: (special.logit(p) + 1).round(2)]
)
def test_an_arms_own_observed_risk_is_no_covariate(written):
    events = np.random.default_rng(1).binomial(60, 0.3, 16)
    table = {"s": np.arange(16) // 2, "arm": [0, 1] * 8, "r": events, "n": 60}
    options = {"events": "r", "summaries": {"risk": {"mean": "x", "sd": 0}}}
    source = arms(table | {"x": written(events[::2] / 60).repeat(2)}, **options)
    bt.Model(source)
    with pytest.raises(bt.BayesTransportError, match="regression to the mean"):
        bt.Model(source, modifiers="risk")
    bt.Model(arms(table | {"x": written(events[::-2] / 60).repeat(2)}, **options), modifiers="risk")


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda rng: rng.normal(20, 4, 200), 20),
        (lambda rng: rng.lognormal(0, 0.7, 200), np.exp(0.245)),
        (lambda rng: 1 + rng.negative_binomial(2, 0.25, 200), 7),
    ],
)
def test_quartiles_cover_the_mean(draw, mean):
    rng, count = np.random.default_rng(1), 300
    found = [
        mean_from_quartiles(*np.percentile(draw(rng), [25, 50, 75]), 200) for _ in range(count)
    ]
    covered = np.mean([abs(estimate - mean) < 1.96 * se for estimate, se in found])
    assert covered > 0.95 - Z * np.sqrt(0.95 * 0.05 / count)


def test_medians_stand_beside_means_and_are_less_sure():
    table = {"s": "a", "arm": [0, 1], "n": 200, "y": [20, None], "sd": [4, None]}
    table |= {"m": [None, 23], "a": [None, 20.3], "b": [None, 25.7]}
    rows = arms(table, mean="y", sd="sd", median="m", q1="a", q3="b").participants
    assert rows.outcome == pytest.approx([20, 23], abs=rows.se[1] / 2)
    assert 1.1 < rows.se[1] / rows.se[0] < 1.75


def test_real_tables_raise_no_alarm(shared):
    folder = shared / "data/networks"
    for name, study, arm, options in [
        ("smoking", "studyn", "trtc", {"events": "r", "n": "n"}),
        ("diabetes", "studyc", "trtc", {"events": "r", "n": "n"}),
        ("diabetes", "studyc", "trtc", {"events": "r", "n": "n", "exposure": "total"}),
        ("certolizumab", "study", "treatment", {"events": "responders", "n": "sampleSize"}),
        ("parkinsons", "studyn", "trtn", {"mean": "y", "se": "se", "n": "n"}),
    ]:
        table = pd.read_csv(folder / f"{name}.csv")
        table = table.eval("total = n * time") if "time" in table else table
        control = table[arm].iloc[0]
        bt.Model(bt.PublishedArms(table, study=study, treatment=arm, control=control, **options))
