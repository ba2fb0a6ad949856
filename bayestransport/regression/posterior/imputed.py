"""Draws from one imputation, spread over them all by Rubin's rules.

Another imputation changes the likelihood's gradient, and one Newton step says how far that moves
the posterior. So the model is fitted once, whichever the engine and the outcome.
"""

from dataclasses import replace

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.regression.direct.approximation import Approximation, constrained, unconstrained
from bayestransport.regression.model import Model
from bayestransport.regression.posterior.draws import Draws

_PROBES = 64


def across_imputations(
    model: Model, approximation: Approximation, draws: Draws, rng: np.random.Generator
) -> Draws:
    """The draws with each moved by the imputations' mean step, and by a draw of their spread."""
    if model.imputations is None:
        return draws
    centre, given = draws.coefficients.mean(axis=0), draws.nuisances(model.description)
    typical = {name: np.median(values, axis=0, keepdims=True) for name, values in given.items()}
    probes = draws.take(np.linspace(0, len(draws) - 1, _PROBES).astype(np.int64))
    first, steps, heights = None, [], []
    for parts in model.imputed_likelihoods():
        gradient = np.sum([p.quadratic(centre[None], typical).gradient for p in parts], axis=0)
        first = gradient if first is None else first
        steps.append(approximation.covariance_times((gradient - first)[None])[0])
        if given:
            at, some = (
                np.tile(centre + steps[-1], (_PROBES, 1)),
                probes.nuisances(model.description),
            )
            heights.append(np.sum([part.evaluate(at, some) for part in parts], axis=0))
    mixing = _mixing(len(steps), len(draws), rng)
    parameters = dict(draws.parameters)
    for parameter in model.description.nuisances:
        # The family's own parameters move by their covariance with the change in log likelihood.
        free = unconstrained(parameters[parameter.name], parameter.prior)
        probed = unconstrained(probes.parameters[parameter.name], parameter.prior)
        moves = (np.array(heights) - heights[0]) @ (probed - probed.mean(axis=0)) / _PROBES
        moves *= free.var(axis=0) / np.maximum(probed.var(axis=0), 1e-300)
        parameters[parameter.name] = constrained(free + mixing @ moves, parameter.prior)[0]
    return replace(draws, coefficients=draws.coefficients + mixing @ steps, parameters=parameters)


def _mixing(count: int, draws: int, rng: np.random.Generator) -> Floats:
    """Draws by imputations: weights whose sums have Rubin's mean and variance between them."""
    noise = rng.standard_normal((draws, count))
    noise -= noise.mean(axis=0)
    noise -= noise.mean(axis=1, keepdims=True)
    return np.asarray(1 / count + noise * np.sqrt((1 + 1 / count) / (count - 1)))
