"""What the quadratic misses: the weights to the exact likelihood, and the tails of sparse groups.

A level with few events gives the posterior a long tail in one direction. Weights cannot reveal it,
since with no draw there they look even. So such directions are searched for, and the draws are
stretched along each to fit the exact posterior's profile.
"""

from dataclasses import dataclass

import numpy as np

from bayestransport.arrays import Floats
from bayestransport.inference.approximation import Approximation
from bayestransport.inference.quantile_map import QuantileMap

# Tails are looked for at this many SDs, and stretched if they are this many log units too high.
_TAIL, _WORTH_STRETCHING = 3.5, 0.7
_MOST_DIRECTIONS = 12
_GRID = 2 * np.sinh(np.linspace(-3, 3, 41))


def exact_over_quadratic(approximation: Approximation, coefficients: Floats) -> Floats:
    """The log of the exact likelihood over its approximation, up to a constant."""
    with np.errstate(all="ignore"):
        logs = sum(part.evaluate(coefficients, {}) for part in approximation.inexact)
    steps = coefficients - approximation.centre
    for quadratic in approximation.approximated:
        logs = logs - quadratic.at(steps)
    return np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf)


@dataclass(frozen=True, eq=False)
class Stretch:
    """Directions that are independent under the approximation, each with a map for its score.

    A draw's scores are `rows @ (draw - mean)`, and one of `steps` moves one score by 1.
    """

    approximation: Approximation
    mean: Floats
    rows: Floats
    steps: Floats
    profiles: tuple[tuple[Floats, Floats], ...] = ()

    @classmethod
    def search(cls, approximation: Approximation, pilot: Floats) -> tuple["Stretch", float]:
        """The stretch, and by how many log units the worst remaining tail is too high."""
        mean = approximation.mean()[0]
        stretch = cls(approximation, mean, *np.zeros((2, 0, len(mean))))
        candidates = _loosest_rows(approximation, pilot - mean)
        while True:
            rows, steps = stretch._directions(np.vstack([candidates, -candidates]))
            logs = exact_over_quadratic(approximation, np.vstack([mean, mean + _TAIL * steps]))
            worst = int(np.argmax(excess := logs[1:] - logs[0]))
            if excess[worst] < _WORTH_STRETCHING or len(stretch.rows) == _MOST_DIRECTIONS:
                return stretch, float(excess[worst])
            stretch = stretch._extended(*stretch._sharpened(rows[worst], steps[worst]))

    def _directions(self, rows: Floats) -> tuple[Floats, Floats]:
        """The parts of `rows` that are independent of the directions so far, and their steps."""
        steps = self.approximation.covariance_times(rows)
        before = (rows * steps).sum(axis=1, keepdims=True)
        shared = steps @ self.rows.T
        rows, steps = rows - shared @ self.rows, steps - shared @ self.steps
        variance = (rows * steps).sum(axis=1, keepdims=True)
        sd = np.sqrt(np.where(variance > 1e-6 * before, variance, np.inf))
        return rows / sd, steps / sd

    def _sharpened(self, row: Floats, step: Floats) -> tuple[Floats, Floats]:
        """Turn a direction towards the one in which the tail is highest."""
        approximation = self.approximation
        for _ in range(2):
            point = self.mean + _TAIL * step
            slope = sum(
                part.quadratic(point[None], {}).gradient
                - q.gradient
                + q.information @ (point - approximation.centre)
                for part, q in zip(approximation.inexact, approximation.approximated, strict=True)
            )
            rows, steps = self._directions(np.atleast_2d(slope))
            logs = exact_over_quadratic(approximation, self.mean + _TAIL * np.vstack([step, steps]))
            if logs[1] > logs[0]:
                row, step = rows[0], steps[0]
        return row, step

    def _extended(self, row: Floats, step: Floats) -> "Stretch":
        logs = (
            exact_over_quadratic(self.approximation, self.mean + np.outer(_GRID, step))
            - _GRID**2 / 2
        )
        rows, steps = np.vstack([self.rows, row]), np.vstack([self.steps, step])
        return Stretch(self.approximation, self.mean, rows, steps, (*self.profiles, (_GRID, logs)))

    def weigh(self, coefficients: Floats, settings: Floats) -> tuple[Floats, Floats]:
        """Stretched draws, and their log weights to the exact posterior given the scales."""
        approximation = self.approximation
        if not self.profiles:
            return coefficients, exact_over_quadratic(approximation, coefficients)
        scores = (coefficients - self.mean) @ self.rows.T
        values, slopes = QuantileMap.of(self.profiles)(scores)
        # Where a scale is small its coefficients have little room, and are moved that much less.
        room = (
            np.minimum(
                approximation.sd_at(settings) / approximation.sd_at(approximation.setting[None]), 1
            )
            ** 2
        )
        moved = coefficients + (values - scores) @ self.steps * room
        response = (room @ (self.rows[:, None] * self.steps).reshape(-1, len(self.mean)).T).reshape(
            -1, *[len(self.rows)] * 2
        )
        log_jacobian = np.linalg.slogdet(np.eye(len(self.rows)) + response * (slopes[:, None] - 1))[
            1
        ]
        change = approximation.log_conditional(moved, settings) - approximation.log_conditional(
            coefficients, settings
        )
        return moved, exact_over_quadratic(approximation, moved) + change + log_jacobian


def _loosest_rows(approximation: Approximation, deviations: Floats) -> Floats:
    """The design's rows whose predictions are least determined, and some others."""
    found = []
    for part in approximation.inexact:
        design = part.watched()
        order = np.argsort(sum(design.predict(some) ** 2 for some in deviations[:24]))
        chosen = np.unique(order[-np.geomspace(1, len(order), 40).astype(int)])
        found.append(design.take(chosen).matrix(approximation.arrow.size).toarray())
    return np.vstack(found)
