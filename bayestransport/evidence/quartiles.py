"""An arm's mean, and its standard error, from its median and quartiles."""

from statistics import NormalDist

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.evidence.published import last_digit

_LEVELS = np.array([0.25, 0.5, 0.75])
# The SD of the log in a shifted log-normal. It is normal near 0, and skewed to the left below it.
_SKEWS = np.linspace(-2, 2, 200)


def mean_from_quartiles(q1: float, median: float, q3: float, n: float) -> tuple[float, float]:
    """The posterior mean and SD of the population's mean, under a shifted log-normal.

    Three quantiles say little of the skew, on which the mean depends, so it is averaged over.
    """
    normal, seen = NormalDist(), np.array([q1, median, q3])
    # A small sample's quartiles lie nearer its middle than the population's do.
    z = normal.inv_cdf((0.75 * n - 0.125) / (n + 0.25)) * np.array([-1, 0, 1])
    skew = _SKEWS[:, None]
    shape = np.expm1(skew * z) / skew
    width = shape[:, 2] - shape[:, 0]
    # The sampling covariance of quantiles, as skews by 3 by 3, in units of the IQR.
    slope = np.exp(skew * z) / [normal.pdf(value) for value in z] / width[:, None]
    bridge = np.minimum.outer(_LEVELS, _LEVELS) - np.outer(_LEVELS, _LEVELS)
    covariance = bridge * slope[:, :, None] * slope[:, None, :] / n
    # Rounding does not shrink with n: a large trial's median stay is still a whole number of days.
    covariance += np.eye(3) * (last_digit(seen).min() / (q3 - q1)) ** 2 / 12

    # Given the skew, location and scale follow by generalized least squares.
    design = np.stack([np.ones_like(shape), shape], axis=-1)
    weighted = np.linalg.solve(covariance, design)
    at_mean = np.column_stack([np.ones_like(_SKEWS), np.expm1(_SKEWS**2 / 2) / _SKEWS])
    solved = np.linalg.solve(design.mT @ weighted, at_mean[..., None])
    means = (weighted @ solved)[..., 0] @ seen
    variances = np.vecdot(at_mean, solved[..., 0]) * (q3 - q1) ** 2

    # Where the median lies between the quartiles is all that they say of the skew.
    expected = -shape[:, 0] / width
    gradient = np.column_stack([expected - 1, np.ones_like(expected), -expected])
    noise = np.einsum("si,sij,sj->s", gradient, covariance, gradient)
    logs = _log_prior(q1, q3, z[2]) - np.log(noise) / 2
    logs -= ((median - q1) / (q3 - q1) - expected) ** 2 / noise / 2
    weights = np.exp(logs - logs.max())
    mean = np.average(means, weights=weights)
    return float(mean), float(np.sqrt(np.average(variances + (means - mean) ** 2, weights=weights)))


def _log_prior(q1: float, q3: float, z: float) -> Floats:
    """Student's t on the skew. Amounts tend to lie between the normal and the log-normal."""
    centre, scale = 0.0, 0.4
    if q1 > 0:
        log_normal = np.log(q3 / q1) / (2 * z)
        centre, scale = 0.7 * log_normal, np.hypot(0.3 * log_normal, 0.13)
    return np.asarray(-1.5 * np.log1p(((_SKEWS - centre) / scale) ** 2 / 2))
