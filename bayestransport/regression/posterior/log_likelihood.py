"""The whole log likelihood under each draw."""

import numpy as np

from bayestransport.core.arrays import CHUNK, NUMPY, Floats, slices
from bayestransport.regression.model import Model
from bayestransport.regression.posterior.draws import Draws


def log_likelihood(model: Model, draws: Draws) -> Floats:
    logs = np.zeros(len(draws))
    for part in model.likelihoods:
        for rows in slices(len(draws), 8 * CHUNK // part.footprint):
            some = draws.take(rows)
            logs[rows] += part.kernel(NUMPY, some.coefficients, some.nuisances(model.description))
    return logs
