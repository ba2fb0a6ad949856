"""Statistics of weighted rows."""

import numpy as np

from bayestransport.core.arrays import Floats, Integers, slices

_CHUNK = 65_536
_RANK_TOLERANCE = 1e-12


def moments(values: Floats, weights: Floats) -> tuple[float, float]:
    """The mean and the SD."""
    mean = float(weights @ values / weights.sum())
    return mean, float(np.sqrt(weights @ (values - mean) ** 2 / weights.sum()))


def standardize(features: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Centre and scale in place, and return both. A constant feature becomes zero."""
    centre = shares @ features
    features -= centre
    scale = np.sqrt(np.einsum("i,ij,ij->j", shares, features, features))
    scale[scale <= 1e-12 * np.abs(centre)] = np.inf
    features /= scale
    return centre, scale


def gram(features: Floats, weights: Floats) -> Floats:
    """The weighted cross-product of the features, in bounded memory."""
    total = np.zeros((features.shape[1], features.shape[1]))
    for rows in slices(len(features), _CHUNK):
        if (weights[rows] >= 0).all():  # then BLAS works out only one triangle
            scaled = features[rows] * np.sqrt(weights[rows])[:, None]
            total += scaled.T @ scaled
        else:
            total += (features[rows].T * weights[rows]) @ features[rows]
    return total


def effective_size(weights: Floats, counts: Floats | None = None) -> float:
    """Kish's effective sample size, where `counts` people carry each weight."""
    people = np.ones(len(weights)) if counts is None else counts
    largest = weights[people > 0].max(initial=0.0)
    if largest <= 0:
        return 0.0
    relative = np.minimum(weights / largest, 1.0)
    return float((people @ relative) ** 2 / (people @ relative**2))


def ranked_values(ordered: Floats, people: Floats, ranks: Floats | list[float]) -> Floats:
    """The values of the people at `ranks`, counted from the start of `ordered`."""
    running = np.cumsum(people)
    wanted = np.minimum(np.asarray(ranks), running[-1]) * (1 - 1e-9)
    return np.asarray(ordered[np.searchsorted(running, wanted)])


def orthonormal(values: Floats, shares: Floats, *, least: float = 0.0, most: int = -1) -> Floats:
    """Combinations of the columns that are orthonormal under `shares`.

    Those with a mean square under `least` are left out, and all but the `most` largest.
    """
    squares, directions = np.linalg.eigh(gram(values, shares))
    kept = np.flatnonzero(squares > max(least, _RANK_TOLERANCE * squares.max(initial=0.0)))
    if most >= 0:
        kept = kept[max(len(kept) - most, 0) :]
    return np.asarray(directions[:, kept] / np.sqrt(squares[kept]))


def control_variates(
    values: Floats, shares: Floats, required: int, *, least: float, most: int
) -> tuple[Floats, Floats]:
    """The combinations of columns to which a reduced sample is calibrated, all orthonormal.

    The first set spans the `required` leading columns. The second is what the other columns add
    to those, weakest first, within the limits of `orthonormal`.
    """
    first = orthonormal(values[:, :required], shares)
    first = np.pad(first, ((0, values.shape[1] - required), (0, 0)))
    explained = ((values @ first).T * shares) @ values[:, required:]
    residual = np.eye(values.shape[1])[:, required:] - first @ explained
    return first, residual @ orthonormal(values @ residual, shares, least=least, most=most)


def some_rows(weights: Floats, most: int, rng: np.random.Generator) -> tuple[Integers, Floats]:
    """At most `most` rows that stand for all, and their shares."""
    shares = weights / weights.sum()
    if len(shares) <= most:
        return np.arange(len(shares)), shares
    rows, times = np.unique(rng.choice(len(shares), most, p=shares), return_counts=True)
    return rows, times / most
