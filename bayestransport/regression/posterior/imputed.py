"""Draws from one imputation, spread over them all by Rubin's rules.

Another imputation changes the likelihood's gradient, and one Newton step says how far that moves
the posterior. So the model is fitted once, whichever the engine and the outcome.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.core.progress import tracked
from bayestransport.evidence.sampling_weights import by_study
from bayestransport.outcomes.likelihoods.individuals import Likelihood, Quadratic, individual_rows
from bayestransport.outcomes.means import Means
from bayestransport.regression.direct.approximation import Approximation, constrained, unconstrained
from bayestransport.regression.likelihoods.noise import with_spread
from bayestransport.regression.model import Model
from bayestransport.regression.posterior.draws import Draws
from bayestransport.regression.sources.imputing import Imputations

_PROBES = 64
# Residual SDs that vary by less than this share need not be learned again in each imputation.
_EVEN_NOISE = 0.03


class AcrossImputations:
    """Each imputation's log likelihood, near the mean of the `draws` from the first."""

    def __init__(self, model: Model, approximation: Approximation, draws: Draws) -> None:
        assert model.imputations is not None
        self.model, self.imputations, self.draws = model, model.imputations, draws
        self.centre, given = draws.coefficients.mean(axis=0), draws.nuisances(model.description)
        self.typical = {name: np.median(own, axis=0, keepdims=True) for name, own in given.items()}
        self.probes = draws.take(np.linspace(0, len(draws) - 1, _PROBES).astype(np.int64))
        prior, some = self._elsewhere(approximation), self.probes.nuisances(model.description)
        self.quadratics, self.steps, self.heights = list[Quadratic](), [], []
        for parts in _likelihoods(model, self.imputations):
            own = reduce(add, (part.quadratic(self.centre[None], self.typical) for part in parts))
            self.quadratics.append(own)
            self.steps.append(self._step(own, prior, self.centre))
            if given:
                at = np.tile(self.centre + self.steps[-1], (_PROBES, 1))
                self.heights.append(np.sum([part.evaluate(at, some) for part in parts], axis=0))

    def spread(self, rng: np.random.Generator) -> Draws:
        """The draws, each moved by the imputations' mean step and by a draw of their spread."""
        draws, mixing = self.draws, self.imputations.mixing(len(self.draws), rng)
        parameters = dict(draws.parameters)
        for parameter in self.model.description.nuisances:
            # A family's parameters move by their covariance with the change in log likelihood.
            free = unconstrained(parameters[parameter.name], parameter.prior)
            probed = unconstrained(self.probes.parameters[parameter.name], parameter.prior)
            changes = np.array(self.heights) - self.heights[0]
            moves = changes @ (probed - probed.mean(axis=0)) / _PROBES
            moves *= free.var(axis=0) / np.maximum(probed.var(axis=0), 1e-300)
            parameters[parameter.name] = constrained(free + mixing @ moves, parameter.prior)[0]
        coefficients = draws.coefficients + mixing @ self.steps
        return replace(draws, coefficients=coefficients, parameters=parameters)

    def under(self, other: Approximation, drawn: Floats, rng: np.random.Generator) -> Floats:
        """The same for coefficients that were drawn under another prior."""
        prior, centre = self._elsewhere(other), drawn.mean(axis=0)
        steps = [self._step(own, prior, centre) for own in self.quadratics]
        return drawn + self.imputations.mixing(len(drawn), rng) @ steps

    def _step(self, own: Quadratic, prior: Any, start: Floats) -> Floats:
        first, gap = self.quadratics[0], start - self.centre
        change = own.gradient - first.gradient - own.information @ gap + first.information @ gap
        return _solve(prior + own.information, change)

    def _elsewhere(self, approximation: Approximation) -> Any:
        """The information in the priors, at their typical scales, and in published evidence."""
        precision = approximation.sd_at(approximation.setting[None])[0] ** -2.0
        if approximation.predictor.size == approximation.predictor.width:
            total: Any = np.diag(precision)
        else:
            from scipy import sparse

            total = sparse.diags_array(precision)
        for part in self.model.likelihoods[len(self.model.own_likelihoods) :]:
            total = total + part.quadratic(self.centre[None], self.typical).information
        return total


def _likelihoods(model: Model, imputations: Imputations) -> Iterator[tuple[Likelihood, ...]]:
    """Of the trials' own rows, in each imputation."""
    d, first = model.description, by_study(model.participants)
    if type(d.response) is Means and imputations.is_of_outcomes:
        # One design then serves them all.
        rows = individual_rows(first, d.predictor, d.response.family, d.link)
        for index in range(imputations.count):
            yield (replace(rows, y=imputations.complete(first, index).outcome),)
        return
    yield model.own_likelihoods
    pattern, changed = model._pooled.own_pattern.copy(), imputations.touched(len(first))[0]
    pattern[changed] = pattern.max() + 1 + np.arange(changed.sum())
    for index in tracked(range(1, imputations.count), "Imputations"):
        people = imputations.complete(model.participants, index)
        if first.spread is not None and first.spread.std() > _EVEN_NOISE:
            people = with_spread(replace(people, spread=None), pattern, d.predictor)[0]
        sd = d.prior_scale.within_sd
        yield d.response.likelihoods(by_study(people), pattern, d.predictor, d.link, sd)


def _solve(information: Any, gradient: Floats) -> Floats:
    if isinstance(information, np.ndarray):
        return np.asarray(np.linalg.solve(information, gradient))
    from scipy.sparse.linalg import spsolve

    return np.asarray(spsolve(information.tocsc(), gradient))
