"""Likelihoods that share no coefficient and no scale, as those of competing events.

Their posteriors are independent. Drawn together, the errors of their weights would multiply.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from bayestransport.outcomes.likelihoods.individuals import Rows, Samplable
from bayestransport.regression.direct.approximation import Approximation


class OnePart(Approximation):
    """One likelihood and the blocks that are `its`, expanded where the `whole` was.

    `columns` are its coefficients' places among the whole's. The family's parameters go with the
    first part.
    """

    def __init__(self, whole: Approximation, likelihood: Samplable, its: NDArray[np.bool]) -> None:
        vars(self).update(vars(whole))
        predictor, blocks = whole.predictor, tuple(compress(whole.predictor.blocks, its))
        scales = tuple(s for s in predictor.scales if s.name in {block.scale for block in blocks})
        self.columns = np.flatnonzero(predictor.per_coefficient(its.tolist()))
        self.predictor = replace(predictor, blocks=blocks, scales=scales)
        self.hyperparameters = replace(whole.hyperparameters, parameters=scales)
        own = [whole.hyperparameters.spans[scale.name].start for scale in scales]
        self.setting, self.curvature = whole.setting[own], whole.curvature[np.ix_(own, own)]
        self.local = whole.local[its[[block.shrinkage is not None for block in predictor.blocks]]]
        if likelihood is not whole.others[0]:
            self.plugged = replace(whole.plugged, parameters=())
            self.plugged_setting = np.zeros(0)
        self.prior_mean = whole.prior_mean[self.columns]
        self.others = [likelihood.within(self.columns)]
        self._seen, self._groups = None, []
        self.expand(whole.centre[None, self.columns])


def independent_parts(whole: Approximation) -> list[OnePart]:
    """One for each likelihood, or none if anything ties two of them together."""
    predictor, rows = whole.predictor, [own for own in whole.others if isinstance(own, Samplable)]
    if not 1 < len(rows) == len(whole.others) or whole.by_arm or predictor.products:
        return []
    if any(isinstance(own, Rows) and own.family.nuisances(1.0) for own in rows[1:]):
        return []
    # Blocks that have one scale stay together.
    names = [block.scale or block.name for block in predictor.blocks]
    used = (np.concatenate([design.used() for design in own.watched()]) for own in rows)
    owned = np.array([np.isin(names, predictor.per_coefficient(names)[own]) for own in used])
    if owned.sum(axis=0).max() > 1:
        return []
    owned[0] |= ~owned.any(axis=0)
    return [OnePart(whole, *own) for own in zip(rows, owned, strict=True)]
