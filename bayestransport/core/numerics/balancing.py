"""Entropy balancing: the weights nearest to a base that give stated means."""

import numpy as np
from numpy.typing import ArrayLike

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.numerics.solvers import newton

_TOLERANCE = 1e-11  # in SDs of a feature
_ACCEPTED = 1e-8
_STEPS = 200


class InfeasibleBalanceError(BayesTransportError):
    """No non-negative weights on the rows give the requested means."""


def entropy_weights(
    features: ArrayLike, totals: ArrayLike, base: ArrayLike | None = None
) -> Floats:
    """Minimise the Kullback-Leibler divergence from `base`, subject to the stated means.

    Parameters
    ----------
    features
        Rows by features. Constant and collinear features are allowed.
    totals
        What `weights @ features` must be. The weights sum to 1, so these are means.
    base
        Non-negative starting weights on any scale. Equal by default. Zeros stay zero.

    Raises
    ------
    InfeasibleBalanceError
        If `totals` lies outside the convex hull of the rows.

    References
    ----------
    Hainmueller (2012), Political Analysis 20:25-46.
    """
    matrix, goal = np.asarray(features, dtype=float), np.asarray(totals, dtype=float)
    start = np.ones(len(matrix)) if base is None else np.asarray(base, dtype=float)
    if matrix.ndim != 2 or goal.shape != matrix.shape[1:] or start.shape != matrix.shape[:1]:
        raise BayesTransportError(
            f"features has shape {matrix.shape}, totals {goal.shape} and base {start.shape}. "
            "Give a table of features, a total for each column and a base weight for each row."
        )
    if not all(np.isfinite(part).all() for part in (matrix, goal, start)):
        raise BayesTransportError("features, totals and base must hold finite numbers only.")
    if (start < 0).any() or not start.any():
        raise BayesTransportError("base must hold non-negative weights that are not all zero.")

    kept = start > 0
    gaps = matrix[kept]
    gaps -= goal
    # The floor keeps rounding error in a constant feature from being blown up into a constraint.
    gaps /= np.maximum(np.sqrt(np.mean(gaps**2, axis=0)), 1e-4 * np.abs(goal) + 1e-12)
    solved = _tilted(gaps, np.log(start[kept] / start.sum()))
    if np.abs(solved @ gaps).max(initial=0.0) > _ACCEPTED:
        raise InfeasibleBalanceError(
            "No weighting of the rows gives the requested means: singly or together, they lie "
            "outside what the rows span. Balance on fewer features, or narrow the target."
        )
    weights = np.zeros(len(matrix))
    weights[kept] = solved
    return weights


def _tilted(gaps: Floats, log_base: Floats) -> Floats:
    """Minimise the convex dual, log(sum(base * exp(gaps @ multipliers))), over the exponents."""

    def dual(logs: Floats) -> float:
        return float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))

    def step_from(logs: Floats) -> Floats | None:
        weights = np.exp(logs - (value := dual(logs)))
        gradient = weights @ gaps
        # No divergence exceeds -log(smallest base weight), so a lower dual proves infeasibility.
        if np.abs(gradient).max(initial=0.0) < _TOLERANCE or value < log_base.min() - 1:
            return None
        hessian = (gaps.T * weights) @ gaps - np.outer(gradient, gradient)
        hessian += np.eye(len(gradient)) * (1e-12 * np.trace(hessian) + 1e-18)
        return np.asarray(-gaps @ np.linalg.solve(hessian, gradient))

    logs = newton(lambda logs: -dual(logs), step_from, log_base, steps=_STEPS)
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())
