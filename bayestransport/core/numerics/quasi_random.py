"""Quasi-Monte Carlo points. scipy.stats has some, but is too slow to import on the main path."""

from functools import lru_cache

import numpy as np

from bayestransport.core.arrays import Floats, Integers

_CANDIDATES = 128


def lattice(size: int, dimensions: int) -> Integers:
    """A rank-1 lattice: `size` points, each column a permutation of 0 to `size` - 1."""
    generator = np.array(_generator(size, dimensions), dtype=np.int64)
    return np.arange(size)[:, None] * generator % size


def tent(places: Floats) -> Floats:
    """The tent transform of places modulo 1. Without it lattices suit only periodic functions."""
    return np.asarray(np.minimum(1 - np.abs(2 * (places % 1.0) - 1), 1 - 1e-12))


@lru_cache(maxsize=256)
def _generator(size: int, dimensions: int) -> tuple[int, ...]:
    """Choose a component at a time to minimise the worst-case error (Sloan and Reztsov, 2002)."""
    index = np.arange(size)
    candidates = np.flatnonzero(np.gcd(index[: size // 2 + 1], size) == 1)
    if len(candidates) > _CANDIDATES:
        candidates = np.random.default_rng(0).choice(candidates, _CANDIDATES, replace=False)
    place = index / size
    kernel = 1 + 2 * (place**2 - place + 1 / 6)
    table = kernel[candidates[:, None] * index % size]
    product = np.ones(size)
    chosen = []
    for _ in range(dimensions):
        # Rounded, so that ties break the same way on every machine.
        best = int(np.argmin(np.round(table @ product / product.sum(), 11)))
        chosen.append(int(candidates[best]))
        product *= table[best]
    return tuple(chosen)


def kronecker(size: int, dimensions: int) -> Floats:
    """Points in the unit cube of which every consecutive run is evenly spread."""
    limit = 10 * dimensions + 20
    primes = [n for n in range(2, limit) if all(n % k for k in range(2, int(n**0.5) + 1))]
    return np.asarray(np.arange(size)[:, None] * np.sqrt(primes[:dimensions]) % 1.0)
