"""The correlation between a study's effects that have an arm in common."""

import numpy as np

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.errors import BayesTransportError

# In standard errors: rounding, and models fitted pair by pair, leave a loop slightly open.
_OPEN_LOOP = 0.75


def whitening(
    pairs: Integers,
    estimates: Floats,
    errors: Floats,
    *,
    own_errors: dict[int, float],
    sizes: dict[int, float],
    where: str,
) -> Floats:
    """The square matrix that takes one study's effects to independent errors with SD 1.

    `pairs` holds each effect's arm and comparator, and `own_errors` and `sizes` whatever is known
    by arm. An effect that follows from the others leaves a row of zeros.
    """
    arms = np.unique(pairs)
    if len(arms) == pairs.size:
        return np.diag(1 / errors)
    signs = (pairs[:, :1] == arms) - (pairs[:, 1:] == arms).astype(float)
    _require_closed_loops(signs, estimates, errors, where)
    variances = _arm_variances(arms, signs, errors, own_errors, sizes, where)
    covariance = (signs * variances) @ signs.T
    sds = np.sqrt(np.diag(covariance))
    strengths, directions = np.linalg.eigh(covariance / np.outer(sds, sds))
    rank = np.linalg.matrix_rank(signs)
    result = np.zeros((len(errors), len(errors)))
    result[:rank] = (directions[:, -rank:] / np.sqrt(strengths[-rank:])).T / errors
    return result


def _arm_variances(
    arms: Integers,
    signs: Floats,
    errors: Floats,
    own_errors: dict[int, float],
    sizes: dict[int, float],
    where: str,
) -> Floats:
    """Each arm's variance, up to a factor. An effect's variance is the sum of its two arms'."""
    sums = np.vstack([np.abs(signs), *(arms == arm for arm in own_errors)])
    if np.linalg.matrix_rank(sums) == len(arms):
        variances = np.linalg.lstsq(sums, np.array([*errors, *own_errors.values()]) ** 2)[0]
        if variances.min() <= 1e-9 * variances.max():
            raise BayesTransportError(
                f"The standard errors for {where} leave an arm with no variance of its own. A "
                "comparator's own standard error must be below that of every effect against it, "
                "and on the same scale. Check them."
            )
        return np.asarray(variances, dtype=float)
    if all(arm in sizes for arm in arms):
        return np.array([1 / sizes[arm] for arm in arms])
    raise BayesTransportError(
        f"The effects for {where} share a comparator, so they are correlated, and the table does "
        "not say how much. Add a row for the comparator with a blank estimate and its own standard "
        "error; or add the effects between the other arms; or give the arms' sizes in n= and "
        "versus_n=."
    )


def _require_closed_loops(signs: Floats, estimates: Floats, errors: Floats, where: str) -> None:
    scaled, scores = signs / errors[:, None], estimates / errors
    if np.linalg.norm(scores - scaled @ np.linalg.lstsq(scaled, scores)[0]) > _OPEN_LOOP:
        raise BayesTransportError(
            f"The effects for {where} do not add up: B against A must be B against the comparator "
            "less A against it. Check each one's direction and digits."
        )
