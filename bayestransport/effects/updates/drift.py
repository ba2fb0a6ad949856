"""How a centred part of delta moves one point, for NumPy and PyTensor alike."""

import math

from bayestransport.core.arrays import Ops, Tensor

# Keeps a difference from 1 above zero, whatever the rounding.
_JUST_OVER_1 = 1 + 1e-15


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
            return ops.tanh(eta / (variance / 2 + 2)) * variance / 2
        case "cloglog":
            # Past a cumulative hazard of 10 the risk is 1 whatever is added.
            return variance / 2 * (10 * ops.sigmoid(eta - 2.3) - 1)
    return 0.0


def slope_near_zero(ops: Ops, size: Tensor) -> Tensor:
    """The part of a small shift that `short_of_zero` passes on to a mean of `size` knees."""
    return _JUST_OVER_1 - ops.exp(-size)


def short_of_zero(ops: Ops, mean: Tensor, shift: Tensor, variance: Tensor, knee: float) -> Tensor:
    """`mean + shift` far from zero, and `mean * exp(shift / knee)` close to it.

    In knees it is log(1 + (exp(mean) - 1) exp(step)), arranged so that nothing overflows.
    """
    size = mean / knee
    inside = size.clip(0, math.inf)
    nearness = ops.exp(-inside)
    reached = inside + shift / knee - variance / (2 * knee**2) * nearness
    decay = ops.exp(-abs(reached))
    below = decay + (reached > 0) * (1 - decay)  # exp(reached), but no more than 1
    bend = ops.log(_JUST_OVER_1 + decay - below * nearness)
    # A straight line can put some people past zero. Their part only shrinks, so a sum cannot cross.
    return knee * (reached.clip(0, math.inf) + bend + (size - inside) * below)
