import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import bayestransport as bt
from bayestransport.core.arrays import NUMPY
from bayestransport.outcomes.beta import Beta
from bayestransport.outcomes.links import LINKS
from tests.checks import assert_same_distribution, fitted
from tests.outcomes.kernels import assert_coherent

pytestmark = pytest.mark.filterwarnings("ignore::bayestransport.BayesTransportWarning")
ONE = bt.Target.from_shares({"x": [1.0], "p": [1.0]}, share="p")


def scores(size):
    """On 0 to 100. The floor does not follow x as the rest does."""
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=size), np.arange(size) % 2
    mean = expit(0.5 * x + 0.4 * arm)
    y = np.where(rng.random(size) < expit(x - 1.5), 1, rng.beta(8 * mean, 8 * (1 - mean)))
    return pd.DataFrame({"x": x, "arm": arm, "y": 100 * y * (rng.random(size) > 0.1)})


def trial(rows, bounds=(0, 100), **options):
    return bt.Trial(rows, outcome="y", treatment="arm", bounds=bounds, **options)


@pytest.fixture(scope="module")
def fit():
    return fitted(trial(scores(800)), modifiers="x", flexible=False, draws=250)


def test_the_kernel_is_the_density():
    family, eta, y = Beta((10.0, 30.0)), np.linspace(-2, 2, 5), np.linspace(11, 29, 5)
    ours = family.kernel(NUMPY, LINKS["logit"], eta, y, {"precision": 6.0}) + family.constant(y)
    np.testing.assert_allclose(ours, stats.beta(6 * expit(eta), 6 * expit(-eta), 10, 20).logpdf(y))


def test_both_engines_and_the_checks_share_one_likelihood():
    assert_coherent(bt.Model(trial(scores(60)), modifiers="x", flexible=False), precision=5.0)


def test_the_mean_counts_those_on_the_bounds(fit):
    assert fit.engine == "direct"
    draws = bt.transport(fit, ONE, unmeasured=None).arm_means()
    truth = 90 * (expit(-0.5) + expit(0.5) * expit(np.array([0.5, 0.9])))
    assert (abs(draws.mean(0) - truth) < 3.5 * draws.std(0)).all()
    same = bt.transport(fit, ONE, unmeasured=None, quantity=bt.Expected(np.abs, empirical=False))
    np.testing.assert_allclose(same.arm_means(), draws, rtol=1e-3)


def test_no_draw_leaves_the_bounds(fit):
    far = bt.Target.from_rows({"x": [30.0, 40.0]})
    draws = bt.transport(fit, far, unmeasured="wide", unsupported="extrapolate").arm_means()
    assert 0 <= draws.min() <= draws.max() <= 100
    predicted = fit.idata.posterior_predictive["y"].to_numpy()
    assert (predicted.min(), predicted.max()) == (0, 100)
    assert (predicted == 100).mean() == pytest.approx((scores(800).y == 100).mean(), abs=0.01)


def test_turning_the_scale_round_changes_nothing(fit):
    rows = scores(800).assign(y=lambda rows: 1 - rows.y / 100)
    turned = fitted(trial(rows, (0, 1)), modifiers="x", flexible=False, draws=250)
    one, other = (bt.transport(own, ONE, unmeasured=None).effect() for own in (fit, turned))
    assert_same_distribution(one, -100 * other)


@pytest.mark.parametrize(
    ("y", "bounds", "message"),
    [
        ([0, 50, 101, 20], (0, 100), "is 101 in row 3"),
        ([0, 0.5, 1, 20], None, r"is 20 in row 4.*bounds=\(0, 1\)"),
        ([0, 100, 0, 100], (0, 100), "between the bounds in some rows"),
        ([0, 50, 10, 20], (100, 0), "least and the greatest"),
    ],
)
def test_refusals(y, bounds, message):
    with pytest.raises(bt.BayesTransportError, match=message):
        trial({"arm": [0, 1, 0, 1], "y": y}, bounds, family="beta")
