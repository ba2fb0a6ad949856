"""Independent likelihoods, drawn apart, and the factors that chains keep."""

import numpy as np
import pandas as pd
import pytest

import bayestransport as bt
from bayestransport.regression.direct import factors, sampler
from bayestransport.regression.direct.approximation import Approximation
from bayestransport.regression.direct.parts import independent_parts
from tests.checks import assert_same_distribution

ROLES = {
    "competing": {"outcome": "time", "event": "kind", "cause": 1},
    "two_part": {"outcome": "cost", "family": "two_part"},
    "exposure": {"outcome": "cost", "family": "two_part", "exposure": "time"},
}


def model(kind, **options):
    rng, size = np.random.default_rng(3), 600
    rows = pd.DataFrame({"x": rng.normal(size=size), "arm": np.arange(size) % 2})
    eta = 0.4 * rows["x"] - 0.3 * rows["arm"]
    rows = rows.assign(
        site=rng.integers(3, size=size),
        time=rng.exponential(np.exp(-eta)),
        kind=rng.choice(3, size, p=[0.2, 0.5, 0.3]),
        cost=rng.gamma(2, np.exp(eta)) * (rng.logistic(size=size) < 0.5 - eta),
    )
    trial = bt.Trial(rows, treatment="arm", study="site", **ROLES[kind])
    return bt.Model(trial, modifiers="x", **options)


@pytest.mark.parametrize("kind", ["competing", "two_part"])
def test_the_parts_densities_add_up_to_the_wholes(kind):
    whole, rng = Approximation(model(kind)), np.random.default_rng(0)
    parts = independent_parts(whole)
    assert len(parts) == 2
    draws = whole.mean(rng.standard_normal((whole.arrow.size, 5)))
    own = [part.exact(draws[:, part.columns], part.plugged_setting[None]) for part in parts]
    assert sum(own) == pytest.approx(whole.exact(draws, whole.plugged_setting[None]))
    settings = whole.setting + rng.normal(0, 0.5, (5, len(whole.setting)))
    gaps = whole.log_density(settings)
    for part in parts:
        places = [whole.hyperparameters.spans[name].start for name in part.hyperparameters.spans]
        gaps -= part.log_density(settings[:, places])
    assert np.ptp(gaps) < 1e-6


def test_an_amount_that_depends_on_the_chance_is_not_drawn_apart():
    assert independent_parts(Approximation(model("exposure", flexible=False))) == []


@pytest.mark.parametrize("kind", ["competing", "two_part"])
def test_apart_and_together_give_one_posterior(kind, monkeypatch):
    own = model(kind, flexible=False)
    apart = bt.fit(own, seed=1, draws=300, engine="direct").draws
    monkeypatch.setattr(sampler, "independent_parts", lambda _: [])
    together = bt.fit(own, seed=2, draws=300, engine="direct").draws
    assert apart.parameters.keys() == together.parameters.keys()
    width = own.description.predictor.width
    one, other = (
        np.hstack([each.coefficients[:, :width], *map(each.parameters.get, apart.parameters)])
        for each in (apart, together)
    )
    for first, second in zip(one.T, other.T, strict=True):
        assert_same_distribution(first.reshape(4, -1), second.reshape(4, -1))


@pytest.mark.parametrize("kept", [2**25, 0])
def test_adopted_factors_are_those_of_the_new_settings(kept, monkeypatch):
    whole, rng = Approximation(model("competing", flexible=False)), np.random.default_rng(0)
    monkeypatch.setattr(factors, "_MOST_KEPT", kept)
    monkeypatch.setattr(factors, "_STACK", 2 * whole.arrow.footprint)
    old, new = (whole.setting + rng.normal(size=(n, len(whole.setting))) for n in (12, 3))
    scores, rows = rng.standard_normal((12, whole.arrow.size)), np.array([1, 2, 7, 11])
    own, offered = factors.Factors(whole, old), factors.Factors(whole, new, 4)
    own.adopt(offered, rows)
    old[rows] = new[rows // 4]
    expected = whole.solve(old).at(scores[..., None])[..., 0]
    assert own(scores) == pytest.approx(expected)
    assert offered(scores)[rows] == pytest.approx(expected[rows])
