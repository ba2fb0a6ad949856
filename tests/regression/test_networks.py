"""Networks with nothing replicated, their trial rows, and what a model says that it assumes."""

import re

import numpy as np
import pandas as pd
import pytest

import bayestransport as bt
from tests.checks import assert_mean, assert_sd, fitted

ANYONE = bt.Target.from_rows({"unused": [0, 1]})
WIDE = bt.Prior("Normal", sigma=100)


def effects(*pairs, se=0.1):
    table = pd.DataFrame([(i, *pair, 0.2) for i, pair in enumerate(pairs)], columns=list("savd"))
    roles = {"estimate": "d", "se": "se", "study": "s", "arm": "a", "versus": "v"}
    return bt.PublishedEffects(table.assign(se=se), scale="log_odds_ratio", **roles)


def bases(result):
    return set(result.summary().filter(like="delta: effect", axis=0)["basis"])


def test_two_trials_give_buchers_interval():
    table = {"s": [1, 2], "a": list("AB"), "hr": [0.7, 0.8], "lo": [0.55, 0.65], "hi": [0.89, 0.98]}
    roles = {"estimate": "hr", "lower": "lo", "upper": "hi", "study": "s", "arm": "a"}
    fit = fitted(bt.PublishedEffects(table, scale="hazard_ratio", versus="P", **roles))
    result = bt.transport(fit, ANYONE)
    effect = result.effect("log_hazard_ratio", arm="A", versus="B", uncertainty="statistical")
    assert_mean(effect, np.log(0.875))
    assert_sd(effect, np.hypot(np.log(0.89 / 0.55), np.log(0.98 / 0.65)) / 3.92)
    assert bases(result) == {"assumed, not estimated"}
    assert "study_sd" not in fit.idata.posterior
    assert "cannot be estimated" in str(fit.model)


@pytest.mark.parametrize(
    ("study", "sites", "arm", "versus", "links", "departures"),
    [
        (None, 1, "A", "P", 1, 2),
        (None, 1, "C", "B", 3, 4),
        (None, 4, "A", "B", 2, 2.25),
        (1, 1, "B", "P", 1, 0),
        (1, 1, "A", "P", 1, 2),
        (1, 1, "A", "B", 2, 2),
    ],
)
def test_each_study_in_a_chain_adds_the_assumed_spread(
    study, sites, arm, versus, links, departures
):
    fit = fitted(effects("AP", "BP", "CA"), priors=bt.Priors(effect=WIDE, study_sd=0.3))
    target = ANYONE if study is None else bt.Target.from_study(fit, study)
    effect = bt.transport(fit, target, sites=sites).effect("log_odds_ratio", arm=arm, versus=versus)
    assert_sd(effect, np.sqrt(links * 0.1**2 + departures * 0.3**2))


@pytest.mark.parametrize("pairs", [("AP", "AP", "BP"), ("AP", "BP", "AB")])
def test_a_replicate_or_a_loop_lets_the_spread_be_estimated(pairs):
    assert bases(bt.transport(fitted(effects(*pairs)), ANYONE)) == {"estimated between studies"}


def test_a_sensitivity_study_varies_the_assumed_spread():
    priors = bt.Priors(study_sd=bt.Prior("HalfNormal", sigma=0.5))
    result = bt.transport(fitted(effects("AP", "BP"), priors=priors), ANYONE)
    table = bt.prior_sensitivity(result, scale="log_odds_ratio", arm="A", progress=False)
    rows = table.loc[["SD priors half as wide", "as given", "SD priors twice as wide"]]
    widths = (rows["total_upper"] - rows["total_lower"]).to_numpy()
    assert (widths[1:] > 1.5 * widths[:-1]).all()


def trial(name, arm, cells):
    rows = [(x, t, i < r) for x, t, r, n in cells for i in range(n)]
    rows = pd.DataFrame(rows, columns=["x", "arm", "y"]).replace({"arm": {"T": arm}})
    return bt.Trial(rows, outcome="y", treatment="arm", control="C", name=name)


@pytest.fixture(scope="module")
def anchored():
    """Two trials' own rows, whose mixes and effects differ."""
    one = [(0, "C", 200, 400), (0, "T", 56, 400), (1, "C", 50, 100), (1, "T", 44, 100)]
    other = [(0, "C", 50, 100), (0, "T", 20, 100), (1, "C", 450, 900), (1, "T", 480, 900)]
    sources = [trial("North", "A", one), trial("South", "B", other)]
    fit = fitted(sources, modifiers="x", same_modifiers=["A", "B"], flexible=False)
    return bt.transport(fit, bt.Target.from_summaries({"x": 0.5}))


def test_a_networks_trial_row_is_what_a_trial_observed(anchored, tmp_path):
    anchored.save(tmp_path / "r.nc")
    for result in (anchored, bt.load(tmp_path / "r.nc")):
        for arm, observed in (("A", -0.3), ("B", 0)):
            own = result.effect(population="trial", arm=arm)
            assert abs(own.mean() - observed) < own.std() / 4  # the priors' pull
            assert result.summary().loc[(f"{arm} vs C", "trial"), "mean"] == pytest.approx(
                own.mean()
            )
        assert ("A vs B", "trial") not in result.summary(arm="A", versus="B").index
        with pytest.raises(bt.BayesTransportError, match="No study compared"):
            result.effect(population="trial", arm="A", versus="B")
    assert bases(anchored) == {"assumed, not estimated"}
    gap = anchored.effect(arm="A") - anchored.effect(arm="A", population="trial")
    assert bt.explain_shift(anchored, arm="A")["mean"].sum() == pytest.approx(gap.mean())


def test_a_study_keeps_its_own_comparison_on_every_scale(anchored):
    own = bt.transport(anchored.fit, bt.Target.from_study(anchored.fit, "South"))
    total, statistical = (own.effect(uncertainty=name) for name in ("total", "statistical"))
    assert np.allclose(total.sel(arm="B"), statistical.sel(arm="B"))
    # A's effect comes from another study, and so has at least a lone trial's added delta.
    logs = (own.effect("log_odds_ratio", arm="A", uncertainty=u) for u in ("total", "statistical"))
    assert next(logs).var() - next(logs).var() > 0.2**2


def test_a_report_gives_the_estimated_spread(tmp_path):
    fit = fitted(effects("AP", "AP", "AP"))
    bt.write_report(bt.transport(fit, ANYONE), tmp_path / "r.md", sensitivity=False)
    stated = re.search(r"sd, is ([\d.]+)", (tmp_path / "r.md").read_text())[1]
    assert float(stated) == pytest.approx(np.median(fit.idata.posterior["study_sd"]), rel=0.01)


def test_the_model_and_the_report_state_shared_modifiers(anchored, tmp_path):
    bt.write_report(anchored, tmp_path / "r.md", sensitivity=False, arm="A", versus="B")
    report = (tmp_path / "r.md").read_text()
    for text in (str(anchored.fit.model), report):
        assert "A and B are assumed to share their modifiers" in text
        assert "no modifiers" not in text
    assert "| North | C (500); A (500) |" in report


@pytest.mark.parametrize("terms", [{}, {"prognostic": "x"}])
def test_a_model_with_no_modifiers_says_so(terms):
    source = trial("North", "A", [(x, t, 20 + 9 * x, 90) for x in (0, 1) for t in "CT"])
    fit = fitted(source, **terms)
    summary = bt.transport(fit, bt.Target.from_summaries({"x": 0.9})).summary()
    for text in (str(fit.model), " ".join(str(summary).split())):
        assert "no modifiers" in text
        assert ("only through the baseline" in text) == bool(terms)
