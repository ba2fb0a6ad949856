"""Small references and probes for the tests of targets."""

import numpy as np
import pandas as pd
from scipy.special import expit

from bayestransport.evidence.reference import Reference
from bayestransport.populations.resolve import resolve
from bayestransport.tables.columns import conform, describe_covariate


def reference_of(columns):
    frame = pd.DataFrame(columns)
    covariates = tuple(describe_covariate(frame[name]) for name in frame)
    patterns = conform(frame, covariates, argument="data")
    return Reference(covariates, patterns, np.ones((len(frame), 2)), (0, 1))


def exact(target, reference, **options):
    return resolve(target, reference, probe=None, seed=1, **options)


def share_draws(population, values, size=4000):
    """Draws of the population's mean of `values`, which has one entry per point."""
    shares = population.shares.draw(np.random.default_rng(2), size)
    assert shares.shape == (size, len(population.points))
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    return shares @ np.asarray(values, dtype=float)


def design_se(values, weight, strata, cluster):
    """The Taylor-linearized standard error of a weighted mean."""
    scores = weight * (values - np.average(values, weights=weight)) / np.sum(weight)
    totals = pd.Series(np.asarray(scores)).groupby([np.asarray(strata), np.asarray(cluster)]).sum()
    by_stratum = totals.groupby(level=0)
    return np.sqrt((by_stratum.var() * by_stratum.size()).sum())


class Probe:
    """A two-arm regression on numeric columns, under 256 draws of which the odd are shifted."""

    def __init__(self, columns, inverse_link=expit, slope=0.3, sd=0.05):
        rng = np.random.default_rng(3)
        self.columns, self.inverse_link = list(columns), inverse_link
        width = len(self.columns) + 1
        self.beta = rng.normal(0, slope, (width, 1, 2)) + rng.normal(0, sd, (width, 256, 2))
        self.beta[0, 1::2] += rng.normal(0, 0.5, (128, 2))

    def __call__(self, frame, draws=slice(None)):
        beta = self.beta[:, draws]
        return self.inverse_link(
            beta[0] + np.tensordot(frame[self.columns].to_numpy(), beta[1:], 1)
        )
