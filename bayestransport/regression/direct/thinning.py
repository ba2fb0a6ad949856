"""A sample of very many rows, on which chains can run.

The quadratic of all the rows stays, and the sample estimates only what it misses. The draws that
are kept are then weighed by every row.
"""

from copy import copy

import numpy as np

from bayestransport.core.arrays import CHUNK, Floats, slices
from bayestransport.outcomes.likelihoods.individuals import Likelihood, Samplable
from bayestransport.populations.patterns import priority_sample
from bayestransport.regression.direct.approximation import Approximation

_ROWS = 1500


def thinned(
    approximation: Approximation, draws: Floats, rng: np.random.Generator
) -> Approximation | None:
    """The approximation with fewer exact rows, chosen for these draws. None if few are spared."""
    if len(approximation.plugged_setting):
        return None  # the quadratic does not follow a family's own parameters
    parts = {part: _sample(part, draws, rng) for part in approximation.inexact}
    if 2 * sum(part.footprint for part in parts.values()) > approximation.footprint:
        return None
    fewer, around = copy(approximation), approximation.expanded_over
    fewer.others = [parts.get(part, part) for part in approximation.others]
    fewer.approximated = [part.quadratic(around, {}) for part in parts.values()]
    return fewer


def _sample(part: Likelihood, draws: Floats, rng: np.random.Generator) -> Likelihood:
    """Rows are chosen in proportion to how far a quadratic may miss them."""
    if not isinstance(part, Samplable) or part.footprint <= _ROWS:
        return part
    design, centre, misses = part.watched()[0], draws.mean(axis=0), np.zeros(part.footprint)
    for some in slices(len(draws), CHUNK // part.footprint):
        steps = np.abs(design.predict(draws[some] - centre))
        misses += (part.curvatures(draws[some]) * steps**2 * np.minimum(steps, 1)).sum(axis=0)
    sizes = misses + misses.mean() / 4 + 1e-300
    rows, chances = priority_sample(sizes, sizes / (1 - rng.random(len(sizes))), _ROWS)
    return part.sampled(rows, 1 / chances)
