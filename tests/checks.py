"""Comparisons whose tolerances come from Monte Carlo error."""

import numpy as np
from arviz_stats.base import array_stats

import bayestransport as bt

# Standard errors allowed: a false alarm once in about 150,000 comparisons.
Z = 4.5


def fitted(evidence, *, seed=1, engine="auto", draws=1000, **options):
    return bt.fit(
        bt.Model(evidence, **options), seed=seed, engine=engine, draws=draws, progress=False
    )


def mcse(draws, method="mean", **options):
    return float(array_stats.mcse(np.asarray(draws), method=method, **options))


def assert_mean(draws, expected, *, slack=0.0):
    """`slack` is for what is not Monte Carlo error, such as the rounding of a published figure."""
    assert abs(np.mean(np.asarray(draws)) - expected) <= Z * mcse(draws) + slack


def assert_sd(draws, expected, *, slack=0.0):
    assert abs(np.std(np.asarray(draws)) - expected) <= Z * mcse(draws, "sd") + slack


def assert_same_distribution(one, other):
    """Two sets of draws, each chains by draws, agree in mean, SD and both 95% limits."""
    one, other = np.asarray(one), np.asarray(other)
    statistics = [(np.mean, "mean", {}), (np.std, "sd", {})]
    statistics += [
        (lambda x, p=p: np.quantile(x, p), "quantile", {"prob": p}) for p in (0.025, 0.975)
    ]
    for statistic, method, options in statistics:
        error = np.hypot(mcse(one, method, **options), mcse(other, method, **options))
        assert abs(statistic(one) - statistic(other)) <= Z * error, (method, options)
