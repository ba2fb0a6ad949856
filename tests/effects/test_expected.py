import math

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayestransport as bt
from bayestransport.effects.quantities.predictive import CLUSTER_SD, PredictiveTable
from bayestransport.outcomes import all_families
from bayestransport.outcomes.links import LINKS
from tests.harbor import harbor_fit, harbor_rows, harbor_trial, ridge

ANYONE = bt.Target.from_rows(pd.DataFrame({"id": [1, 2]}))


def plain_fit(rows, family="gaussian", terms=(), **roles):
    trial = bt.Trial(rows, outcome="loss", treatment=None, family=family, **roles)
    return bt.fit(bt.Model(trial, prognostic=terms), seed=1, progress=False)


def statistical(result):
    return result.mean_outcome(uncertainty="statistical").to_numpy().ravel()


def tabulated(family, function, eta, **given):
    family = all_families()[family]
    table = PredictiveTable(function, family, LINKS[family.links[0]])
    return table.at(eta, {name: np.reshape(value, (-1, 1)) for name, value in given.items()})


@pytest.mark.parametrize("copies", [1, 200])
@pytest.mark.parametrize(
    ("losses", "deductible", "limit", "answer"),
    [([400, 1000, 2000], 500, 1000, 500.0), ([300, 900], 400, 700, 250.0)],
)
def test_a_new_contract_comes_out_to_the_figure(losses, deductible, limit, answer, copies):
    fit = plain_fit(pd.DataFrame({"loss": losses * copies}))
    quantity = bt.Expected(bt.Layer(deductible=deductible, limit=limit))
    result = bt.transport(fit, ANYONE, quantity=quantity)
    assert statistical(result).mean() == pytest.approx(answer, abs=0.005 if copies > 1 else 0.1)
    assert "own outcomes" in result.label


def test_groups_with_one_mean_and_two_shapes_get_their_own_bootstrap():
    rows = pd.DataFrame(
        {"kind": np.repeat(["steady", "wild"], 400), "loss": [900, 1100] * 200 + [0, 2000] * 200}
    )
    mix = pd.DataFrame({"kind": ["steady", "wild"], "share": [0.1, 0.9]})
    quantity = bt.Expected(lambda y: max(y - 1000, 0))
    result = bt.transport(
        plain_fit(rows, terms="kind"), bt.Target.from_shares(mix, share="share"), quantity=quantity
    )
    assert statistical(result).mean() == pytest.approx(0.1 * 50 + 0.9 * 500, abs=0.01)
    assert statistical(result).std() == pytest.approx(math.hypot(5, 450) / 401**0.5, rel=0.06)


def test_a_skewed_outcome_under_a_normal_family_is_still_right():
    rng = np.random.default_rng(0)
    x, shifted = rng.normal(size=6000), rng.normal(0.5, 0.7, 3000)
    fit = plain_fit(pd.DataFrame({"x": x, "loss": rng.exponential(np.exp(x / 2))}), terms="x")
    target = bt.Target.from_rows(pd.DataFrame({"x": shifted}))
    truth = np.exp(-2 / np.exp(shifted / 2)).mean()
    own, trusted = (
        statistical(bt.transport(fit, target, quantity=bt.Expected(lambda y: y > 2, empirical=e)))
        for e in (None, False)
    )
    assert abs(own.mean() - truth) < 4 * own.std() < abs(trusted.mean() - truth)


def test_past_the_sources_outcomes_the_family_speaks_and_says_so():
    fit = plain_fit(pd.DataFrame({"loss": stats.norm.ppf((np.arange(200) + 0.5) / 200)}))
    with pytest.warns(bt.BayesTransportWarning, match="shape of the gaussian family"):
        result = bt.transport(fit, ANYONE, quantity=bt.Expected(lambda y: y > 3))
    low, high = np.quantile(statistical(result), [0.025, 0.975])
    assert 0 < low < stats.norm.sf(3) < high


@pytest.mark.parametrize("points", [3, 400])
def test_tables_match_closed_forms(points):
    rng = np.random.default_rng(points)
    eta, scale = rng.normal(0, 0.5, (12, points)), rng.uniform(0.9, 1.2, (12, 1))
    mean, close = np.exp(eta), {"rel": 0.005, "abs": 3e-4}
    step, kink = (lambda y: y > 1.5), bt.Layer(deductible=3)
    assert tabulated("gaussian", step, eta, sigma=scale) == pytest.approx(
        stats.norm.sf(1.5, eta, scale), **close
    )
    assert tabulated(
        "gaussian", step, eta, sigma=scale / 10, **{CLUSTER_SD: scale}
    ) == pytest.approx(stats.norm.sf(1.5, eta, scale * 1.01**0.5), **close)
    assert tabulated("student_t", step, eta, sigma=scale, tail=scale) == pytest.approx(
        stats.t.sf(1.5, 1 + scale, eta, scale), **close
    )
    shape = scale / 4
    upper = [special.gammaincc(shape + k, 3 * shape / mean) for k in (0, 1)]
    assert tabulated("gamma", kink, eta, shape=shape) == pytest.approx(
        mean * upper[1] - 3 * upper[0], **close
    )
    assert tabulated("poisson", step, eta) == pytest.approx(stats.poisson.sf(1, mean), **close)
    assert tabulated("poisson", lambda y: y > 3000, eta / 50 + 8) == pytest.approx(
        stats.poisson.sf(3000, np.exp(eta / 50 + 8)), abs=0.004
    )
    assert tabulated("negative_binomial", np.square, eta, shape=shape) == pytest.approx(
        mean + mean**2 * (1 + 1 / shape), **close
    )
    assert tabulated("poisson", np.square, eta, **{CLUSTER_SD: scale / 2}) == pytest.approx(
        mean * np.exp(scale**2 / 8) + mean**2 * np.exp(scale**2 / 2), **close
    )


def test_the_identity_is_the_mean_under_delta_and_a_baseline():
    fit, options = harbor_fit(harbor_rows(noise=5)), {"baseline": bt.Baseline(mean=50, se=1)}
    quantity = bt.Expected(lambda y: y, empirical=False)
    expected = bt.transport(fit, ridge(500), quantity=quantity, **options).mean_outcome()
    assert np.allclose(expected, bt.transport(fit, ridge(500), **options).mean_outcome(), atol=0.01)


def test_delta_moves_the_losses_and_not_the_payments():
    fit = plain_fit(pd.DataFrame({"loss": np.random.default_rng(0).normal(10, 2, 5000)}))
    result = bt.transport(fit, ANYONE, quantity=bt.Expected(lambda y: y > 12), unmeasured=2)
    assert float(result.mean_outcome().mean()) == pytest.approx(0.5, abs=0.03)


def test_a_yes_or_no_outcome_needs_no_table():
    fit = plain_fit(pd.DataFrame({"loss": [0, 0, 0, 1] * 100}), "binomial")
    result = bt.transport(fit, ANYONE, quantity=bt.Expected(lambda y: 10 + 100 * y))
    assert np.allclose(result.mean_outcome(), 10 + 100 * bt.transport(fit, ANYONE).mean_outcome())


def test_stored_results_keep_a_layer_and_refuse_only_what_needs_a_function(tmp_path):

    rows, loaded = harbor_rows(noise=5), {}
    for name, function in {"layer": bt.Layer(deductible=55), "own": lambda y: y > 60}.items():
        result = bt.transport(harbor_fit(rows), ridge(), quantity=bt.Expected(function))
        result.save(tmp_path / "result.nc")
        loaded[name] = bt.load(tmp_path / "result.nc")
        assert repr(loaded[name]) == repr(result)
    plain = bt.Result(loaded["layer"].estimand.rerun(unmeasured=None))
    assert np.allclose(plain.effect(), loaded["layer"].effect(uncertainty="statistical"))
    with pytest.raises(bt.BayesTransportError, match="needs Expected's function"):
        loaded["own"].estimand.rerun(unmeasured=None)
    with pytest.raises(bt.BayesTransportError, match="empirical=False"):
        bt.transport(loaded["own"].fit, ridge(), quantity=bt.Expected(function))
    quantity = bt.Expected(function, evidence=harbor_trial(rows))
    again = bt.transport(loaded["own"].fit, ridge(), quantity=quantity)
    assert np.allclose(again.effect(), result.effect())


def test_a_plain_rate_is_averaged_over_the_targets_exposure():
    rows = pd.DataFrame({"band": ["young", "old"] * 2000, "years": [0.5, 1.0] * 2000, "loss": 0})
    rows.loc[:599:2, "loss"], rows.loc[1:319:2, "loss"] = 1, 1
    fit = plain_fit(rows, "poisson", "band", exposure="years")
    book = pd.DataFrame({"band": ["young", "old"] * 500, "years": [0.75, 0.25] * 500})
    result = bt.transport(fit, bt.Target.from_rows(book, exposure="years"))
    assert statistical(result).mean() == pytest.approx(0.75 * 0.3 + 0.25 * 0.08, abs=0.002)
    assert result.summary().loc[("loss", "trial"), "mean"] == pytest.approx(460 / 3000, abs=0.002)
    with pytest.raises(bt.BayesTransportError, match="unequal exposures"):
        bt.transport(fit, bt.Target.from_rows(book), quantity=bt.Expected(abs, empirical=True))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bt.Expected(3), "cannot be called"),
        (lambda: bt.Expected(abs, empirical="yes"), "empirical='yes'"),
        (lambda: bt.Expected(bt.Layer(deductible=-1)), "deductible=-1"),
        (lambda: bt.Expected(bt.Layer(limit=0)), "limit=0"),
        (lambda: bt.Expected(lambda y: None), "one number"),
        (lambda: bt.Expected(lambda y: math.log(y - 60)), "not finite"),
        (lambda: bt.Expected(lambda y: np.log(y - 60), empirical=False), "not finite"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(bt.BayesTransportError, match=message):
        bt.transport(harbor_fit(), ridge(), quantity=make())
