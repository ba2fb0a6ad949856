import numpy as np
import pytest

from bayestransport.core.errors import BayesTransportError
from bayestransport.core.numerics.balancing import entropy_weights


def test_harbor_weights():
    less = np.repeat([1.0, 0.0], [200, 800])[:, None]
    weights = entropy_weights(less, [0.7])
    assert 1000 * weights[[0, -1]] == pytest.approx([3.5, 0.375])


@pytest.mark.parametrize("seed", range(10))
def test_an_exponential_tilt_is_recovered_whatever_the_units(seed):
    rng = np.random.default_rng(seed)
    x, base = rng.normal(size=(300, 3)), rng.exponential(size=300) * (rng.random(300) < 0.9)
    truth = base * np.exp(x @ rng.normal(size=3))
    truth /= truth.sum()
    features = np.column_stack([x * [1e-6, 1, 1e6] + [0, 2000, 0], x[:, 0] + x[:, 1], np.ones(300)])
    assert entropy_weights(features, truth @ features, base) == pytest.approx(truth, abs=1e-8)


def test_a_total_on_the_boundary_is_reached():
    assert entropy_weights([[0], [0], [1]], [0]) == pytest.approx([0.5, 0.5, 0], abs=1e-8)


@pytest.mark.parametrize("totals", [[1.01, 1.01], [0.4, 0.5]])
def test_infeasible_totals_are_refused(totals):
    with pytest.raises(BayesTransportError, match="outside what the rows span"):
        entropy_weights([[0, 0], [1, 1], [0.5, 0.5]], totals)
