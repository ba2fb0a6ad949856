"""The direct engine's chains and its deferred rows, against its weights."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayestransport as bt
from bayestransport.regression.direct import sampler, thinning
from tests import simulate
from tests.checks import assert_same_distribution


def network(studies, arms, level, n):
    rng, rows = np.random.default_rng(1), []
    for study, base in enumerate(rng.normal(level, 0.5, studies)):
        for arm in (0, 1 + study % (arms - 1)):
            risk = special.expit(base + 0.4 * (arm > 0) + rng.normal(0, 0.3))
            rows.append((study, arm, rng.binomial(n, risk), n))
    table = pd.DataFrame(rows, columns=list("strn"))
    return bt.Model(bt.PublishedArms(table, study="s", treatment="t", events="r", n="n", control=0))


def assert_same_posterior(one, other):
    for name, values in one.parameters.items():
        assert_same_distribution(
            *(v[:, 0].reshape(4, -1) for v in (values, other.parameters[name]))
        )
    for k in range(3):
        assert_same_distribution(*(own.coefficients[:, k].reshape(4, -1) for own in (one, other)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: network(8, 3, -2, 40),
        lambda: bt.Model(
            simulate.trial("binomial", simulate.trial_rows("binomial", 100)), modifiers="x"
        ),
        lambda: bt.Model(
            simulate.trial("negative_binomial", simulate.trial_rows("negative_binomial", 100)),
            modifiers="x",
        ),
    ],
    ids=["scales", "local scales", "a family's own"],
)
def test_chains_and_weights_give_one_posterior(make, monkeypatch):
    weighted = bt.fit(make(), seed=1, engine="direct")
    monkeypatch.setattr(sampler, "_has_wall", lambda _: True)
    chained = bt.fit(make(), seed=1, engine="direct")
    assert (weighted.diagnostics.ess_bulk, chained.diagnostics.weight_ess) == (None, None)
    assert_same_posterior(weighted.draws, chained.draws)


def test_a_network_with_few_events_needs_no_nuts():
    fit = bt.fit(network(12, 8, -4, 30), seed=1, draws=500, engine="direct")
    assert fit.diagnostics.ok
    assert "many short chains" in repr(fit.diagnostics)


def test_rows_weighed_last_give_the_same_posterior(monkeypatch):
    table, summaries = {"ratio": [0.7], "se": [0.3]}, {"x": {"mean": 0.3, "sd": 1}}
    roles = {"estimate": "ratio", "se": "se", "scale": "log_odds_ratio"}
    paper = bt.PublishedEffects(table, summaries=summaries, name="paper", **roles)
    own = simulate.trial("binomial", simulate.trial_rows("binomial", 1500))
    model, found = bt.Model([own, paper], modifiers="x", flexible=False), []
    deferred = sampler.deferred
    monkeypatch.setattr(sampler, "deferred", lambda *a: found.append(deferred(*a)) or found[-1])
    last = bt.fit(model, seed=1, engine="direct")
    assert found[0] is not None
    monkeypatch.setattr(sampler, "deferred", lambda *_: None)
    assert_same_posterior(last.draws, bt.fit(model, seed=2, engine="direct").draws)


@pytest.mark.parametrize("roles", [{"outcome": "y"}, {"outcome": "time", "event": "y"}])
def test_chains_on_a_sample_of_the_rows_give_the_same_posterior(roles, monkeypatch):
    rng, size = np.random.default_rng(0), 2000
    rows = pd.DataFrame({"x": rng.lognormal(0, 0.5, size), "arm": np.arange(size) % 2})
    rows["y"] = rng.random(size) < 0.005 * (1 + rows["x"]) / (1 + rows["arm"])
    rows["time"] = np.where(rows["y"], rng.random(size), 1)
    model = bt.Model(bt.Trial(rows, treatment="arm", **roles), modifiers="x", flexible=False)
    monkeypatch.setattr(sampler, "_has_wall", lambda _: True)
    monkeypatch.setattr(thinning, "_ROWS", 200)
    used, run = [], sampler.run_chains
    monkeypatch.setattr(sampler, "run_chains", lambda *a: used.append(a[0]) or run(*a))
    some = bt.fit(model, seed=1, engine="direct")
    assert [family.approximation.footprint for family in used] == [200]
    monkeypatch.setattr(sampler, "thinned", lambda *_: None)
    assert_same_posterior(some.draws, bt.fit(model, seed=2, engine="direct").draws)
