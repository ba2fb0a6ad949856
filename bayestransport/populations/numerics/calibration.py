"""Weights for a sample that reproduce known totals."""

import numpy as np

from bayestransport.arrays import Floats

_NEWTON_STEPS = 40
_RANK_TOLERANCE = 1e-12


def orthonormal(values: Floats, shares: Floats, *, least: float = 0.0, most: int = -1) -> Floats:
    """Combinations of the columns that are orthonormal under `shares`.

    Those with a mean square under `least` are left out, and all but the `most` largest.
    """
    squares, directions = np.linalg.eigh((values.T * shares) @ values)
    kept = np.flatnonzero(squares > max(least, _RANK_TOLERANCE * squares.max(initial=0.0)))
    if most >= 0:
        kept = kept[max(len(kept) - most, 0) :]
    return np.asarray(directions[:, kept] / np.sqrt(squares[kept]))


def rake(features: Floats, shares: Floats, means: Floats) -> Floats | None:
    """The positive shares nearest to `shares` in entropy that give the features these means.

    The features span a constant. None where the sample cannot reach the means.
    """
    tilt = np.zeros(features.shape[1])
    raked = shares
    for _ in range(_NEWTON_STEPS):
        gap = means - raked @ features
        if np.abs(gap).max() < 1e-11:
            return raked
        try:
            step = np.linalg.solve((features.T * raked) @ features, gap)
        except np.linalg.LinAlgError:
            return None
        tilt = tilt + step / max(1.0, float((features @ step).max()) / 2)
        raked = shares * np.exp(features @ tilt)
    return None
