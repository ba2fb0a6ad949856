"""A decision threshold: whether it lies on its scale, and which side of it is good."""

import math
from numbers import Real

from bayestransport.core.errors import BayesTransportError, require_choice
from bayestransport.effects.result import Result


def require_result(result: object, argument: str = "result") -> None:
    if not isinstance(result, Result):
        raise BayesTransportError(
            f"{argument} must be a Result, not {type(result).__name__}. "
            "Pass what transport(fit, target) returns."
        )


def require_threshold(result: Result, threshold: object, scale: str = "difference") -> float:
    """The threshold as a float, if an effect on `scale` could lie on either side of it."""
    require_result(result)
    chosen = result.scale_named(scale)
    lower, upper = result.request.quantity.bounds(result.description)
    chosen.require_suits((lower, upper), result.label)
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
    if result.description.treatment is None:
        if not lower < value < upper:
            raise BayesTransportError(
                f"threshold={value:g} is off its scale: the {result.label} lies between {lower:g} "
                f"and {upper:g}. Give a value of the outcome itself, since there is no treatment."
            )
    elif chosen.name == "difference" and abs(value) >= upper - lower:
        hint = " Write 5 percentage points as 0.05, and give a ratio with scale='ratio'."
        raise BayesTransportError(
            f"threshold={value:g} is off its scale: a difference in the {result.label} lies "
            f"between {lower - upper:g} and {upper - lower:g}.{hint * (upper - lower == 1)}"
        )
    return value


def direction(result: Result, better: str | None = None) -> int:
    """+1 if a higher quantity is better and -1 if a lower one is. It is never guessed."""
    require_choice("better", better, (None, "higher", "lower"))
    quantity = result.request.quantity
    if quantity.observable is quantity:  # a function of the outcome may run either way
        better = better or result.description.better
    if better is None:
        raise BayesTransportError(
            f"It is not known whether a higher or a lower {result.label} is better. "
            "Give better='higher' or better='lower'."
        )
    return 1 if better == "higher" else -1
