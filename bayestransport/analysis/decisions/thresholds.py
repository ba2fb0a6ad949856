"""A decision threshold: whether it lies on its scale, and which side of it is good."""

import math
from numbers import Real

from bayestransport.core.errors import BayesTransportError, require_choice
from bayestransport.effects.estimand import Estimand


def require_threshold(estimand: Estimand, threshold: object, scale: str = "difference") -> float:
    """The threshold as a float, if an effect on `scale` could lie on either side of it."""
    chosen = estimand.scale(scale)
    lower, upper = estimand.bounds
    chosen.require_suits((lower, upper), estimand.label)
    if isinstance(threshold, bool) or not isinstance(threshold, Real):
        raise BayesTransportError(
            f"threshold={threshold!r} is not a number. Give one on the {chosen.name} scale, where "
            f"{chosen.null:g} is no effect."
        )
    value = float(threshold)
    if not math.isfinite(value):
        raise BayesTransportError(f"threshold={value} must be finite.")
    if chosen.is_ratio and value <= 0:
        raise BayesTransportError(
            f"threshold={value:g} is off the {chosen.name} scale, which is above 0, with 1 for no "
            "effect. Give a positive ratio, or use scale='difference'."
        )
    if not estimand.has_treatment:
        if not lower < value < upper:
            raise BayesTransportError(
                f"threshold={value:g} is off its scale: the {estimand.label} lies between "
                f"{lower:g} and {upper:g}. Give a value of the outcome itself, since there is no "
                "treatment."
            )
    elif chosen.name == "difference" and abs(value) >= upper - lower:
        hint = " Write 5 percentage points as 0.05, and give a ratio with scale='ratio'."
        raise BayesTransportError(
            f"threshold={value:g} is off its scale: a difference in the {estimand.label} lies "
            f"between {lower - upper:g} and {upper - lower:g}.{hint * (upper - lower == 1)}"
        )
    return value


def direction(estimand: Estimand, better: str | None = None) -> int:
    """+1 if a higher quantity is better and -1 if a lower one is. It is never guessed."""
    require_choice("better", better, (None, "higher", "lower"))
    better = better or estimand.better
    if better is None:
        raise BayesTransportError(
            f"It is not known whether a higher or a lower {estimand.label} is better. "
            "Give better='higher' or better='lower'."
        )
    return 1 if better == "higher" else -1
