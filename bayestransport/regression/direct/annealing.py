"""Annealed importance sampling, for a likelihood too far from quadratic to reach in one step.

The exact likelihood is brought in by stages. At each, every draw gains a little weight and takes a
Metropolis step, which also carries it into tails that the quadratic lacks. The draws stay
independent, so the usual checks of their weights apply.
"""

from collections.abc import Iterator

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.regression.direct.approximation import Approximation
from bayestransport.regression.direct.family_parameters import FamilyProposal
from bayestransport.regression.direct.skewness import exact_over_quadratic

_ACCEPTANCE = 0.5
_MOST_NUMBERS = 20_000_000


def anneal(
    family: FamilyProposal,
    settings: Floats,
    coefficients: Floats,
    stages: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, Floats]:
    """From draws under the quadratic: coefficients, the family's settings and log weights."""
    approximation, count = family.approximation, len(coefficients)
    own, ratio = family.draw(count, rng)
    excess = ratio + exact_over_quadratic(approximation, coefficients, own)
    log_weights, reach = np.zeros(count), 0.5
    fresh = _fresh_pairs(approximation, settings, stages, rng)
    # Steps are short at the start, where draws are worst, and at the end, where tails open.
    heats = (1 - np.cos(np.linspace(0, np.pi, stages + 1))) / 2
    for heat, gain, (one, other) in zip(heats[1:], np.diff(heats), fresh, strict=False):
        log_weights += gain * excess
        # Weights that sum to 1, as their squares do, leave any normal distribution as it is.
        step = np.minimum(reach * rng.exponential(size=(count, 1)), 1)
        gap = np.sqrt(step * (4 - 3 * step))
        moved = (1 - step) * coefficients + (step + gap) / 2 * one + (step - gap) / 2 * other
        new_own, new_ratio = family.draw(count, rng)
        stays = rng.random(count) < 0.5
        new_own[stays], new_ratio[stays] = own[stays], ratio[stays]
        new_excess = new_ratio + exact_over_quadratic(approximation, moved, new_own)
        with np.errstate(invalid="ignore"):
            taken = -rng.exponential(size=count) < heat * (new_excess - excess)
        coefficients[taken], own[taken] = moved[taken], new_own[taken]
        ratio[taken], excess[taken] = new_ratio[taken], new_excess[taken]
        reach = min(reach * np.exp(2 * (taken[stays].mean() - _ACCEPTANCE)), 2)
    return coefficients, own, log_weights


def _fresh_pairs(
    approximation: Approximation, settings: Floats, stages: int, rng: np.random.Generator
) -> Iterator[Floats]:
    """Two new draws under the quadratic for each setting, several stages to one factorization."""
    count, size = len(settings), approximation.arrow.size
    pairs = int(np.clip(_MOST_NUMBERS // (2 * count * size), 1, stages))
    while True:
        if settings.shape[1]:
            drawn = approximation.draw(settings, 2 * pairs, rng)[1]
        else:
            drawn = approximation.draw(settings[:1], count * 2 * pairs, rng)[1]
        yield from drawn.reshape(count, pairs, 2, size).transpose(1, 2, 0, 3)
