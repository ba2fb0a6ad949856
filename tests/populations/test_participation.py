import numpy as np
import pandas as pd
import pytest

from bayestransport.core.errors import BayesTransportError
from bayestransport.core.numerics.weighted import effective_size
from bayestransport.populations.support.participation import fit_participation, saturated_shares

GROUPS = np.array([[1.0], [0.0]])


def test_two_groups_give_the_ratios_of_shares():
    counts = np.array([200.0, 800.0])
    model = fit_participation(GROUPS, counts, GROUPS, np.array([7e4, 3e4]))
    weights = np.exp(model.log_ratio(GROUPS))
    assert weights == pytest.approx([3.5, 0.375])
    assert effective_size(weights, counts) == pytest.approx(390.2, abs=0.05)
    assert not model.penalized


def test_zepid_ipsw_figures(shared):
    data = pd.read_csv(shared / "data/zepid_generalize/rct.csv")
    features, trial = np.column_stack([data.L, data.W**2]), (data.S == 1).to_numpy()
    ones = np.ones(len(data))
    model = fit_participation(features[trial], ones[trial], features[~trial], ones[~trial])
    weights = np.exp(model.log_ratio(features[trial]))
    arm, outcome = data.A[trial].to_numpy(), data.Y[trial].to_numpy()
    control, treated = (np.average(outcome[arm == a], weights=weights[arm == a]) for a in (0, 1))
    assert treated - control == pytest.approx(0.034896, abs=1e-6)
    assert treated / control == pytest.approx(1.097139, abs=1e-6)


def test_units_and_redundant_features_change_nothing():
    rng = np.random.default_rng(0)
    trial, target, ones = rng.normal(size=(300, 2)), rng.normal(0.5, size=(300, 2)), np.ones(300)

    def padded(x):
        return np.column_stack([x * [1e6, 1e-6] + [3e7, 0], x.sum(axis=1), np.full(300, 0.1)])

    plain = fit_participation(trial, ones, target, ones)
    other = fit_participation(padded(trial), ones, padded(target), ones)
    assert other.log_ratio(padded(trial)) == pytest.approx(plain.log_ratio(trial), abs=1e-6)
    assert not other.penalized


@pytest.mark.parametrize("target", [[65.0, 70.0, 80.0], [60.0, 70.0, 80.0]])
def test_separation_gives_a_finite_fit(target):
    trial = np.array([[20.0], [40.0], [60.0]])
    model = fit_participation(trial, np.full(3, 100.0), np.array([target]).T, np.full(3, 100.0))
    assert model.penalized
    assert 0 < model.coefficients[0] < 5


def test_saturation_needs_few_cells():
    counts = np.array([200.0, 800.0])
    cell, source, target = saturated_shares(GROUPS, counts, GROUPS, np.array([0.7, 0.3]))
    assert (target / source)[cell] == pytest.approx([3.5, 0.375])
    rows, ones = np.arange(100.0)[:, None], np.ones(100)
    assert saturated_shares(rows, ones, rows, ones) is None


def test_an_empty_sample_is_refused():
    with pytest.raises(BayesTransportError, match="needs people"):
        fit_participation(GROUPS, np.ones(2), GROUPS, np.zeros(2))
