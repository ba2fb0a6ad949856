"""How much likelier a covariate pattern is in the target than in the trial."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.numerics.logistic import Logistic
from bayestransport.core.numerics.solvers import newton
from bayestransport.core.numerics.weighted import standardize

_STEPS = 30
_SETTLED = 1e-7
_PEOPLE_PER_CELL = 10


@dataclass(frozen=True, eq=False)
class Participation:
    """A logistic model of being in the target rather than the trial.

    Attributes
    ----------
    intercept, coefficients
        Of the log density ratio, target over trial. The intercept is free of the samples' sizes.
    penalized
        Whether the features separate the samples, so that no maximum likelihood estimate exists
        and a Normal(0, 2.5) prior on each standardized coefficient keeps the fit finite.
    """

    intercept: float
    coefficients: Floats
    penalized: bool

    def log_ratio(self, features: Floats) -> Floats:
        """The log of the inverse-odds weight, up to the ratio of the samples' sizes."""
        return features @ self.coefficients + self.intercept


def fit_participation(
    trial: Floats, trial_weights: Floats, target: Floats, target_weights: Floats
) -> Participation:
    """Fit the weighted logistic model, by maximum likelihood where that exists.

    Parameters
    ----------
    trial, target
        Rows by features, without an intercept. Constant and collinear features are harmless.
    trial_weights, target_weights
        The people behind each row. As in any logistic regression, the two totals matter a little.
    """
    totals = float(trial_weights.sum()), float(target_weights.sum())
    if min(totals) <= 0 or min(trial_weights.min(), target_weights.min()) < 0:
        raise BayesTransportError(
            "A participation model needs people in both the trial and the target, and no negative "
            f"weights; the weights sum to {totals[0]:g} and {totals[1]:g}."
        )
    design = np.ones((len(trial) + len(target), trial.shape[1] + 1), order="F")
    design[: len(trial), 1:], design[len(trial) :, 1:] = trial, target
    balanced = np.concatenate([trial_weights / totals[0], target_weights / totals[1]]) / 2
    centre, scale = standardize(design[:, 1:], balanced)
    weights = np.concatenate([trial_weights, target_weights])
    y = np.repeat([0.0, 1.0], [len(trial), len(target)])
    offset = float(np.log(totals[1] / totals[0]))
    model = Logistic(design, y, weights, np.zeros(design.shape[1]), offset)
    beta, converged = _maximize(model)
    if not converged:
        beta, _ = _maximize(replace(model, precision=np.r_[0.0, np.full(len(scale), 2.5**-2)]))
    coefficients = beta[1:] / scale
    return Participation(float(beta[0] - centre @ coefficients), coefficients, not converged)


def _maximize(model: Logistic) -> tuple[Floats, bool]:
    """The coefficients, and whether they settled."""
    ranks, sizes = [], [np.inf]

    def step_from(beta: Floats) -> Floats | None:
        _, gradient, hessian = model.derivatives(beta)
        step, _, rank, _ = np.linalg.lstsq(hessian, gradient, rcond=1e-11)
        ranks.append(rank)
        # The rank falls where the likelihood goes flat along a separating direction.
        if rank < ranks[0] or sizes[-1] < _SETTLED:
            return None
        sizes.append(np.abs(step).max())
        return step

    beta = newton(model.height, step_from, np.zeros(len(model.precision)), steps=_STEPS)
    return beta, bool(sizes[-1] < _SETTLED)


def saturated_shares(
    trial: Floats, trial_weights: Floats, target: Floats, target_weights: Floats
) -> tuple[NDArray[np.intp], Floats, Floats] | None:
    """The saturated model: each trial row's cell, and the trial's and target's shares by cell.

    A cell is a distinct row of features. Returns None when the cells are too many for the trial
    to estimate their shares, or when the target lies between the trial's values of a number.
    """
    most = max(trial_weights.sum() / _PEOPLE_PER_CELL, 4)
    cell = np.zeros(len(trial) + len(target), dtype=np.intp)
    for in_trial, in_target in zip(trial.T, target.T, strict=True):
        values, codes = np.unique(np.concatenate([in_trial, in_target]), return_inverse=True)
        cells, cell = np.unique(cell * len(values) + codes, return_inverse=True)
        between = (
            (in_target > in_trial.min())
            & (in_target < in_trial.max())
            & ~np.isin(in_target, in_trial)
        )
        if len(cells) > most or between.any():
            return None
    size = int(cell.max()) + 1
    source = np.bincount(cell[: len(trial)], trial_weights, size) / trial_weights.sum()
    destination = np.bincount(cell[len(trial) :], target_weights, size) / target_weights.sum()
    return cell[: len(trial)], source, destination
