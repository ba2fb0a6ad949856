"""How a log hazard goes on past follow-up.

On the axis of log time, its slope is a random walk. Given the intervals within follow-up, the later
ones then have a mean that continues a smoothing spline in a straight line, and a variance around it
that grows with the cube of the distance.
"""

import numpy as np

from bayestransport.core.arrays import Floats

# The SD of the change in slope while time grows by a factor of e: of the log hazard, and of a log
# hazard ratio. They were chosen for coverage, which docs/survival.md gives.
WANDER, ARM_WANDER = 0.8, 0.25
# The wandering is exact at these multiples of follow-up, and interpolated between them.
ANCHORS = (1.5, 4, 16)
_SLOPE_SD = 2.0


def continued(seen: Floats, later: Floats, events: Floats) -> tuple[Floats, Floats]:
    """From the middles of intervals, in units of follow-up, and the `events` in those seen.

    Returns the later log hazards as weights on those seen, and as shapes of their wandering from
    that, whose coefficients have the SD `WANDER`.
    """
    times, count = np.append(seen, later), len(seen)
    since = np.log(times / seen[0])
    least, most = np.minimum.outer(since, since), np.maximum.outer(since, since)
    covariance = least**2 * (3 * most - least) / 6 + (_SLOPE_SD / WANDER) ** 2 * least * most
    # Kriging, with a flat prior on the level. A log hazard's variance is one over its events.
    system = np.ones((count + 1, count + 1))
    system[:count, :count] = covariance[:count, :count] + np.diag(1 / (events * WANDER**2))
    system[count, count] = 0
    known = np.vstack([covariance[:count, count:], np.ones(len(later))])
    weights = np.linalg.solve(system, known)[:count].T
    errors = np.hstack([-weights, np.eye(len(later))])
    return weights, _few_shapes(errors @ covariance @ errors.T, later)


def _few_shapes(covariance: Floats, later: Floats) -> Floats:
    """A shape for each anchor, which between them keep every interval's variance."""
    at = np.searchsorted(later, ANCHORS)
    shapes = np.linalg.solve(np.linalg.cholesky(covariance[np.ix_(at, at)]), covariance[at])
    return np.asarray((shapes * np.sqrt(np.diag(covariance) / (shapes**2).sum(axis=0))).T)
