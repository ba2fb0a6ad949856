"""Support as `transport` judges it: by who informs each contrast, and by what the rest do."""

import warnings

import numpy as np
import pandas as pd
import pytest

import bayestransport as bt

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")


def trial(arms, low, high, name):
    rng = np.random.default_rng(list(name.encode()))
    rows = pd.DataFrame({"age": rng.uniform(low, high, 400), "arm": list(arms) * 200})
    rows["y"] = rng.normal(size=400)
    return bt.Trial(rows, outcome="y", treatment="arm", control=arms[0], name=name)


def paper(arms, age, name):
    rows = pd.DataFrame({"arm": list(arms), "mean": [0, 0.2], "sd": 1, "n": 300})
    roles = {"treatment": "arm", "control": arms[0], "mean": "mean", "sd": "sd", "n": "n"}
    return bt.PublishedArms(rows, summaries={"age": {"mean": age, "sd": 3}}, name=name, **roles)


def support(evidence, age, **options):
    model = bt.Model(evidence, modifiers="age", priors=bt.Priors(study_sd=0), **options)
    target = bt.Target.from_rows(pd.DataFrame({"age": np.linspace(age - 4, age + 4, 200)}))
    return bt.transport(bt.fit(model, seed=1, draws=100), target, unsupported="extrapolate").support


@pytest.mark.parametrize("age", [37, 70])
def test_a_distant_paper_neither_lends_nor_borrows_slopes(age):
    evidence = [trial("CA", 30, 45, "AC"), paper("CB", 70, "BC")]
    found = support(evidence, age, same_modifiers=[["A", "B"]])
    assert (found.unsupported_share, found.overlap) == (1, 0)
    assert found.evidence == f"the evidence on {'A' if age == 70 else 'B'!r}"
    assert found.trial_size == pytest.approx(400 if age == 70 else 600)


def test_a_paper_inside_the_trials_range_borrows_its_slopes():
    evidence = [trial("CA", 30, 75, "AC"), paper("CB", 70, "BC")]
    assert support(evidence, 37, same_modifiers=[["A", "B"]]).unsupported_share == 0


def test_two_papers_show_slopes_only_between_their_means():
    evidence = [trial("CA", 30, 45, "AC"), paper("CB", 70, "one")]
    shared = {"same_modifiers": [["A", "B"]]}
    assert support([*evidence, paper("CB", 68, "two")], 70, **shared).unsupported_share == 1
    assert support([*evidence, paper("CB", 40, "two")], 70, **shared).unsupported_share == 0


def test_the_only_link_of_a_network_must_cover_the_target():
    evidence = [trial("CA", 30, 45, "AC"), trial("AB", 60, 80, "AB"), trial("CD", 60, 80, "CD")]
    found = support(evidence, 70)
    assert found.unsupported_share == 1
    assert "'A' against 'C'" in found.unsupported.why[0]
    assert support([*evidence, trial("BD", 60, 80, "BD")], 70).unsupported_share == 0


def fitted(size=600, family="gaussian"):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"age": rng.uniform(35, 75, size), "arm": np.arange(size) % 2})
    eta = (rows.age - 55) * (0.02 + 0.02 * rows.arm) - 0.3 * rows.arm
    rows["y"] = rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta)
    evidence = bt.Trial(rows, outcome="y", treatment="arm", family=family)
    return bt.fit(bt.Model(evidence, modifiers="age", flexible=False), seed=1, draws=250)


def ages():
    return pd.DataFrame({"age": np.random.default_rng(2).uniform(40, 72, 500), "weight": 1.0})


@pytest.mark.parametrize(("family", "age"), [("poisson", 300), ("gaussian", 31_000)])
def test_one_unsupported_row_that_decides_the_answer_is_refused_by_name(family, age):
    fit, rows = fitted(family=family), ages()
    rows.loc[6, "age"] = age
    target = bt.Target.from_rows(rows)
    with pytest.raises(bt.BayesTransportError, match=rf"age = {age:,} \(row 7\).*'restrict'"):
        bt.transport(fit, target)
    assert any("row 7" in w for w in bt.transport(fit, target, unsupported="extrapolate").warnings)
    kept, clean = (
        bt.transport(fit, own, unsupported="restrict").effect(uncertainty="statistical")
        for own in (target, bt.Target.from_rows(rows.drop(6)))
    )
    assert float(kept.mean()) == pytest.approx(float(clean.mean()), abs=0.1 * float(clean.std()))


def test_a_supported_row_that_decides_the_answer_is_named():
    rows = ages()
    rows.loc[9, ["age", "weight"]] = 74.0, 1000.0
    result = bt.transport(fitted(), bt.Target.from_rows(rows, weights="weight"))
    assert any("age = 74 (row 10)" in warning for warning in result.warnings)


def test_a_long_tails_leeway_may_not_decide_the_answer():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.lognormal(size=600), "arm": np.arange(600) % 2})
    rows["y"] = rng.poisson(rows.x**0.6)
    counts = bt.Trial(rows, outcome="y", treatment="arm", family="poisson")
    fit = bt.fit(bt.Model(counts, modifiers="x", flexible=False), seed=1, draws=100)
    near, far = (
        bt.Target.from_rows(pd.DataFrame({"x": [*rows.x, times * rows.x.max()]}))
        for times in (1.01, 2.5)
    )
    assert bt.transport(fit, near).support.unsupported_share == 0
    with pytest.raises(bt.BayesTransportError, match=r"values observed range.*row 601"):
        bt.transport(fit, far)
    narrowed = bt.transport(fit, far, unsupported="restrict")
    assert narrowed.support.unsupported_share == pytest.approx(1 / 601)


def test_a_modest_extrapolation_from_a_large_trial_is_not_refused():
    older = bt.Target.from_summaries({"age": {"mean": 68, "sd": 8}})
    found = bt.transport(fitted(40_000), older).support
    assert found.influence > 2
    assert not found.is_decided_by_unsupported


@pytest.mark.parametrize("seed", range(5))
def test_a_skewed_column_raises_no_alarm(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"income": rng.lognormal(size=2000), "arm": np.arange(2000) % 2})
    rows["y"] = rng.normal(np.log(rows.income) * rows.arm)
    model = bt.Model(bt.Trial(rows[:600], outcome="y", treatment="arm"), modifiers="income")
    fit = bt.fit(model, seed=1, draws=100)
    with warnings.catch_warnings(action="error"):
        assert bt.transport(fit, bt.Target.from_rows(rows[600:])).support.concerns == ()
