import numpy as np
import pytest
from scipy import stats

import bayestransport as bt
from bayestransport.regression.priors.densities import at_scores, log_kernel
from bayestransport.regression.priors.distributions import DISTRIBUTIONS

EXAMPLES = [
    ("Normal", {"mu": -1, "tau": 4}),
    ("StudentT", {"nu": 3, "mu": 1, "sigma": 2}),
    ("Cauchy", {"alpha": -1, "beta": 2}),
    ("Laplace", {"mu": 1, "b": 2}),
    ("Logistic", {"mu": 1, "s": 2}),
    ("SkewNormal", {"alpha": -3, "mu": 1, "sigma": 2}),
    ("TruncatedNormal", {"mu": 1, "sigma": 2, "upper": 0}),
    ("Uniform", {"lower": -1, "upper": 3}),
    ("Triangular", {"lower": -1, "c": 0, "upper": 3}),
    ("Beta", {"mu": 0.2, "sigma": 0.1}),
    ("HalfNormal", {"sigma": 2}),
    ("HalfStudentT", {"nu": 3, "sigma": 2}),
    ("HalfCauchy", {"beta": 2}),
    ("Exponential", {"scale": 2}),
    ("Gamma", {"mu": 3, "sigma": 2}),
    ("InverseGamma", {"alpha": 3, "beta": 2}),
    ("LogNormal", {"mu": 1, "sigma": 0.5}),
    ("Weibull", {"alpha": 2, "beta": 3}),
]


def test_every_distribution_has_an_example():
    assert {name for name, _ in EXAMPLES} == set(DISTRIBUTIONS)


@pytest.mark.parametrize(("name", "parameters"), EXAMPLES)
def test_parameters_mean_what_they_do_in_pymc(name, parameters):
    import pymc as pm

    prior = bt.Prior(name, **parameters)
    values = at_scores(prior, np.linspace(-2, 2, 7))
    exact = DISTRIBUTIONS[name].scipy(stats, *prior.parameters.values())
    assert values == pytest.approx(exact.ppf(stats.norm.cdf(np.linspace(-2, 2, 7))))
    theirs = pm.logp(getattr(pm, name).dist(**parameters), values).eval(mode="FAST_COMPILE")
    assert np.ptp(log_kernel(prior, values) - theirs) < 1e-5


@pytest.mark.parametrize(
    ("name", "lower", "upper"),
    [("Normal", -3, 1), ("LogNormal", 0.5, 2), ("Gamma", 1, 40), ("Beta", 0.01, 0.6)],
)
def test_between_puts_the_mass_where_it_says(name, lower, upper):
    prior = bt.Prior.between(lower, upper, mass=0.8, name=name)
    np.testing.assert_allclose(
        at_scores(prior, stats.norm.ppf([0.1, 0.9])), [lower, upper], rtol=1e-4
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bt.Prior("Normall"), "Did you mean 'Normal'"),
        (lambda: bt.Prior("Normal", sd=1), "no parameter 'sd'"),
        (lambda: bt.Prior("Normal", sigma=0), "sigma=0 .* above 0"),
        (lambda: bt.Prior("Normal", sigma=np.nan), "finite number"),
        (lambda: bt.Prior("Normal", sigma=1, tau=1), "Give mu and sigma"),
        (lambda: bt.Prior("Gamma", alpha=2), "Give alpha and beta"),
        (lambda: bt.Prior("Beta", mu=0.5, sigma=0.9), "above 0"),
        (lambda: bt.Prior("Uniform", lower=2, upper=1), "lower below upper"),
        (lambda: bt.Prior.between(1, 2, mass=90), "give 0.9"),
        (lambda: bt.Priors(study_sd=bt.Prior("Normal")), "study_sd=.*never be negative"),
        (lambda: bt.Priors(cluster_sd=-1), "never be negative"),
        (lambda: bt.Priors(effect=2), "effect=2 is not a Prior"),
    ],
)
def test_bad_priors(make, message):
    with pytest.raises(bt.BayesTransportError, match=message):
        make()
