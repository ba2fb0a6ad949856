"""A prior's support, quantiles and density."""

from typing import Any

import numpy as np

from bayestransport.core.arrays import NUMPY, Floats
from bayestransport.outcomes.links import LINKS
from bayestransport.regression.priors.distributions import DISTRIBUTIONS
from bayestransport.regression.priors.stated import Prior


def support_of(prior: Prior) -> tuple[float, float]:
    """The least and greatest possible values."""
    return DISTRIBUTIONS[prior.name].support(prior.parameters)


def at_scores(prior: Prior | float, scores: Floats) -> Floats:
    """The quantiles at these standard normal scores, which turns normal draws into its own."""
    if not isinstance(prior, Prior):
        return np.full_like(scores, prior)
    if prior.name == "Normal":
        return prior.parameters["mu"] + prior.parameters["sigma"] * scores
    if prior.name == "LogNormal":
        return np.exp(prior.parameters["mu"] + prior.parameters["sigma"] * scores)
    if prior.name == "HalfNormal":  # a default, which should not cost the import of scipy.stats
        return np.asarray(
            -prior.parameters["sigma"] * LINKS["probit"].forward(NUMPY.normal_cdf(-scores) / 2)
        )
    if prior.name == "HalfStudentT":  # another default
        from scipy.special import stdtrit

        above = np.maximum(NUMPY.normal_cdf(-scores), 1e-16) / 2
        return np.asarray(-prior.parameters["sigma"] * stdtrit(prior.parameters["nu"], above))
    below = np.clip(NUMPY.normal_cdf(scores), 1e-16, 1 - 1e-16)
    if prior.name in ("Beta", "Gamma"):  # as are an observed baseline's
        from scipy.special import betaincinv, gammaincinv

        alpha, beta = prior.parameters.values()
        if prior.name == "Beta":
            return np.asarray(betaincinv(alpha, beta, below))
        return np.asarray(gammaincinv(alpha, below) / beta)
    return np.asarray(_frozen(prior).ppf(below))


def log_kernel(prior: Prior, x: Floats) -> Floats:
    """The log density, up to a constant."""
    # The defaults are spelt out because importing scipy.stats would take longer than a fit.
    values = prior.parameters
    if prior.name in ("Normal", "HalfNormal"):
        return -0.5 * ((x - values.get("mu", 0.0)) / values["sigma"]) ** 2
    if prior.name == "HalfStudentT":
        return -(values["nu"] + 1) / 2 * np.log1p((x / values["sigma"]) ** 2 / values["nu"])
    if prior.name == "LogNormal" and np.all(x > 0):
        return -0.5 * ((np.log(x) - values["mu"]) / values["sigma"]) ** 2 - np.log(x)
    if prior.name == "Gamma" and np.all(x > 0):
        return (values["alpha"] - 1) * np.log(x) - values["beta"] * x
    return np.asarray(_frozen(prior).logpdf(x))


def centre_and_spread(prior: Prior) -> tuple[float, float]:
    """A central value and a spread, to start a search from."""
    if prior.name in ("HalfNormal", "HalfStudentT"):
        return 0.7 * prior.parameters["sigma"], 0.6 * prior.parameters["sigma"]
    if prior.name == "Gamma" and prior.parameters["alpha"] >= 2:
        alpha, beta = prior.parameters.values()
        return (alpha - 1 / 3) / beta, (alpha - 1 / 3) ** 0.5 / beta
    with np.errstate(all="ignore"):
        low, middle, high = at_scores(prior, np.array([-1.0, 0.0, 1.0]))
    return float(middle), float(high - low) / 2


def _frozen(prior: Prior) -> Any:
    from scipy import stats

    return DISTRIBUTIONS[prior.name].scipy(stats, *prior.parameters.values())
