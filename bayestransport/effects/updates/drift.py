"""How a centred part of delta moves one point, for NumPy and PyTensor alike."""

import math

from bayestransport.core.arrays import Ops, Tensor


def drift(ops: Ops, link: str, eta: Tensor, variance: Tensor) -> Tensor:
    """What to add to `eta` so that a Normal(0, variance) shift leaves its mean where it was.

    It is minus half the variance times the inverse link's curvature over its slope: exact for the
    log and, as written here, the probit.
    """
    match link:
        case "log":
            return -variance / 2
        case "probit":
            return eta * ((1 + variance) ** 0.5 - 1)
        case "logit":
            return variance * (ops.sigmoid(eta / (1 + variance / 4)) - 0.5)
        case "cloglog":
            # Past a cumulative hazard of 10 the risk is 1 whatever is added.
            return variance / 2 * (10 * ops.sigmoid(eta - 2.3) - 1)
    return 0.0


def slope_near_zero(ops: Ops, mean: Tensor, knee: float) -> Tensor:
    """The part of a small shift that `short_of_zero` passes on to a mean."""
    return 1e-300 - ops.expm1(-abs(mean / knee))


def short_of_zero(ops: Ops, mean: Tensor, shift: Tensor, variance: Tensor, knee: float) -> Tensor:
    """`mean + shift` far from zero, and `mean * exp(shift / knee)` close to it: a softplus."""
    size = mean / knee
    inside = size.clip(1e-300, math.inf)
    slope = -ops.expm1(-inside)
    step = shift / knee + variance / (2 * knee**2) * (slope - 1)
    # A straight line can put some people past zero. Their part only shrinks, so a sum cannot cross.
    shrunk = (size - inside) * ops.exp(step.clip(-math.inf, 0))
    return knee * (ops.softplus(inside + ops.log(slope) + step) + shrunk)
