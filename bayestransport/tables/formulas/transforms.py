"""Transforms that learn from the trial: centring, scaling, polynomials and splines.

`learn` turns values and their frequencies into a few numbers; `apply` uses only those, so a
target is always measured with the trial's ruler.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError

MOST_DF = 50
MOST_DEGREE = 10


def learn(name: str, x: Floats, weights: Floats, options: Mapping[str, Any]) -> dict[str, Any]:
    """What a transform must remember, as JSON values."""
    known = ~np.isnan(x) & (weights > 0)
    # Working on distinct values makes row order, and counts against repeated rows, irrelevant.
    x, position = np.unique(x[known], return_inverse=True)
    weights = np.bincount(position, weights[known])
    if len(x) < (1 if name == "center" else 2):
        raise BayesTransportError(f"{name}() needs values that vary. Leave the term out.")
    if name in {"bs", "cr"}:
        return _learn_knots(name, x, weights, options)
    mean = float(np.average(x, weights=weights))
    if name == "center":
        return {"mean": mean, "sd": 1.0}
    total = weights.sum()
    sd = float(np.sqrt(weights @ (x - mean) ** 2 / (total - 1 if total > 1 else total)))
    if name == "scale":
        return {"mean": mean, "sd": sd}
    degree = _whole(options, "degree", 1, 1, MOST_DEGREE)
    if degree >= len(x):
        raise BayesTransportError(
            f"degree={degree} needs more than {len(x)} distinct values. Lower the degree."
        )
    powers = np.vander((x - mean) / sd, degree + 1, increasing=True)
    triangle = np.linalg.qr(powers * np.sqrt(weights / total)[:, None], mode="r")
    triangle *= np.sign(np.diag(triangle))[:, None]
    return {"mean": mean, "sd": sd, "coefficients": np.linalg.inv(triangle)[:, 1:].tolist()}


def apply(name: str, x: Floats, learned: Mapping[str, Any]) -> Floats:
    """The transform of any values: a vector for `center` and `scale`, otherwise a matrix."""
    if name in {"bs", "cr"}:
        return _spline(name, x, learned)
    z: Floats = (x - float(learned["mean"])) / float(learned["sd"])
    if name != "poly":
        return z
    coefficients = np.array(learned["coefficients"], dtype=np.float64)
    if max(coefficients.shape) > MOST_DEGREE + 1:
        raise ValueError("too high a degree")
    return np.vander(z, len(coefficients), increasing=True) @ coefficients


def _whole(options: Mapping[str, Any], name: str, default: int, least: int, most: int) -> int:
    value = options.get(name, default)
    if not isinstance(value, int | float) or value != int(value) or not least <= value <= most:
        raise BayesTransportError(f"{name}={value!r} must be a whole number, {least} to {most}.")
    return int(value)


def _learn_knots(
    name: str, x: Floats, weights: Floats, options: Mapping[str, Any]
) -> dict[str, Any]:
    degree = _whole(options, "degree", 3, 1, 5)
    lower, upper = options.get("lower_bound", x[0]), options.get("upper_bound", x[-1])
    if not (isinstance(lower, int | float) and isinstance(upper, int | float) and lower < upper):
        raise BayesTransportError("lower_bound and upper_bound must be numbers, in that order.")
    if "knots" in options:
        inner = np.atleast_1d(options["knots"])
        if (
            "df" in options
            or inner.dtype.kind not in "if"
            or len(inner) > MOST_DF
            or not ((lower < inner) & (inner < upper)).all()
        ):
            raise BayesTransportError(
                f"knots must be at most {MOST_DF} numbers strictly between {lower:g} and "
                f"{upper:g}, given without df."
            )
    else:
        least = degree if name == "bs" else 1
        count = _whole(options, "df", 3, least, MOST_DF) - least
        inner = _quantiles(np.clip(x, lower, upper), weights, np.linspace(0, 1, count + 2)[1:-1])
    # Tied quantiles would give a spline a jump or an empty column, so they count once.
    knots = np.unique([lower, *inner, upper])
    return {"knots": knots.astype(float).tolist(), "degree": degree}


def _quantiles(x: Floats, weights: Floats, levels: Floats) -> Floats:
    """The usual interpolated quantiles of sorted values, as if each were repeated."""
    ends = np.cumsum(weights if weights.sum() >= len(x) else weights * len(x) / weights.sum())
    rank = levels * (ends[-1] - 1)
    below = np.floor(rank)
    low, high = (
        x[np.searchsorted(ends, at, side="right").clip(max=len(x) - 1)] for at in (below, below + 1)
    )
    quantiles: Floats = low + (rank - below) * (high - low)
    return quantiles


def _spline(name: str, x: Floats, learned: Mapping[str, Any]) -> Floats:
    """A basis without its first column, which an intercept would make redundant.

    Outside the knots `bs` holds its edge value, and `cr`, being natural, goes on straight.
    """
    from scipy.interpolate import BSpline, CubicSpline

    knots = np.array(learned["knots"], dtype=np.float64)
    degree = _whole(learned, "degree", 3, 1, 5)
    if len(knots) > MOST_DF + 2:
        raise ValueError("too many knots")
    inside = np.clip(x, knots[0], knots[-1])
    if name == "bs":
        columns = np.eye(len(knots) + degree - 1)[:, 1:]
        basis: Floats = BSpline(np.pad(knots, degree, mode="edge"), columns, degree)(inside)
        return basis
    spline = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
    basis = spline(inside)
    outside = np.flatnonzero(x != inside)
    basis[outside] += (x - inside)[outside, None] * spline(inside[outside], 1)
    return basis
