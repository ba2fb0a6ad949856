"""Finding a peak by Newton's method, and a root by bisection."""

import math
from collections.abc import Callable

import numpy as np

from bayestransport.core.arrays import Floats

_HALVINGS = 70


def newton(
    height: Callable[[Floats], float],
    step_from: Callable[[Floats], Floats | None],
    start: Floats,
    *,
    steps: int,
    least_gain: float = -math.inf,
) -> Floats:
    """Climb until `step_from` gives None, or a step gains less than `least_gain`."""
    point, current = start, height(start)
    for _ in range(steps):
        if (step := step_from(point)) is None:
            break
        before = current
        point, current = ascend(height, point, step, before)
        if current - before < least_gain:
            break
    return point


def ascend(
    height: Callable[[Floats], float], point: Floats, step: Floats, current: float
) -> tuple[Floats, float]:
    """The point and its height after a step, which is halved until it does no harm."""
    for _ in range(_HALVINGS):
        # Near the peak, a good step can lose by a rounding error.
        if (reached := height(point + step)) >= current - 1e-13 * (1 + abs(current)):
            return point + step, reached
        step = step / 2
    return point, current


def maximize(density: Callable[[Floats], Floats], start: Floats) -> tuple[Floats, Floats]:
    """A smooth function's peak and curvature there, where it has no derivatives to give.

    Its differences and its step lengths are each tried in one batch, which `newton` cannot do.
    """
    size, point, width = len(start), start, 0.03
    rows, columns = np.triu_indices(size)
    unit = np.eye(size) * width
    stencil = np.vstack(
        [np.zeros(size), unit, -unit, unit[rows] + unit[columns], -unit[rows] - unit[columns]]
    )
    lengths = 2.0 ** -np.arange(-1, 7)[:, None]
    for _ in range(60):
        here, up, down, both_up, both_down = np.split(
            density(point + stencil), np.cumsum([1, size, size, len(rows)])
        )
        bends = up + down - 2 * here
        curvature = np.zeros((size, size))
        mixed = both_up + both_down - 2 * here - bends[rows] - bends[columns]
        curvature[rows, columns] = curvature[columns, rows] = -mixed / (2 * width**2)
        strengths, directions = np.linalg.eigh(curvature)
        curvature = (directions * np.maximum(np.abs(strengths), 0.05)) @ directions.T
        step = np.linalg.solve(curvature, (up - down) / (2 * width))
        candidates = point + lengths * step / max(1, np.abs(step).max() / 1.5)
        heights = np.nan_to_num(density(candidates), nan=-np.inf)
        if heights.max() > here[0]:
            point = candidates[heights.argmax()]
        if heights.max() < here[0] + 0.01:
            break
    return point, curvature


def bisect(gap: Callable[[float], float], near: float, far: float, steps: int = 40) -> float:
    """Where `gap` changes sign between two values or, if it does not, the end nearer to zero."""
    at_near, at_far = gap(near), gap(far)
    if (at_near > 0) == (at_far > 0):
        return near if abs(at_near) <= abs(at_far) else far
    for _ in range(steps):
        middle = (near + far) / 2
        if ((value := gap(middle)) > 0) == (at_near > 0):
            near, at_near = middle, value
        else:
            far, at_far = middle, value
    # A straight line across the last bracket saves many halvings.
    rise = at_near - at_far
    return near + (far - near) * (at_near / rise if math.isfinite(rise) else 0.5)
