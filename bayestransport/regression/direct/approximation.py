"""The posterior with the likelihood replaced by a quadratic in the coefficients.

The direct engine proposes from it, and NUTS takes its geometry from it. It is exact for a Gaussian
outcome. The positive unknowns are handled on an unbounded scale, as one vector per setting.
"""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add, sub
from typing import Any

import numpy as np

from bayestransport.core.arrays import CHUNK, NUMPY, Floats, Integers, slices
from bayestransport.core.numerics.solvers import maximize, newton
from bayestransport.core.threads import in_threads
from bayestransport.outcomes.likelihoods.individuals import Likelihood, Quadratic, Rows
from bayestransport.regression.direct.elimination import Solution, arrow_for, independent_groups
from bayestransport.regression.direct.local_scales import LocalScales, middle_row
from bayestransport.regression.direct.rounding import log_likelihood
from bayestransport.regression.model import Model
from bayestransport.regression.priors.densities import centre_and_spread, log_kernel, support_of
from bayestransport.regression.priors.stated import Prior
from bayestransport.regression.structure.coefficients import Parameter

# Rows for each coefficient.
_FEW_ROWS_EACH = 12
# The SDs within which the mode has been reached.
_NEAR = 0.1


def unconstrained(values: Floats, prior: Prior) -> Floats:
    """Values on the unbounded scale that PyMC also uses for this prior."""
    gaps = [np.log(np.abs(values - bound)) for bound in support_of(prior) if np.isfinite(bound)]
    return np.asarray(reduce(sub, gaps) if gaps else values)


def constrained(free: Floats, prior: Prior) -> tuple[Floats, Floats]:
    """The inverse of `unconstrained`, and its log Jacobian up to a constant."""
    lower, upper = support_of(prior)
    if np.isfinite(upper - lower):
        return lower + (upper - lower) * NUMPY.sigmoid(free), free - 2 * NUMPY.softplus(free)
    if np.isfinite(lower) or np.isfinite(upper):
        return (lower + np.exp(free) if np.isfinite(lower) else upper - np.exp(free)), free
    return free, np.zeros_like(free)


@dataclass(frozen=True)
class Hyperparameters:
    """Positive parameters laid along one unbounded vector."""

    parameters: tuple[Parameter, ...]
    arms: int

    @property
    def spans(self) -> dict[str, slice]:
        ends = np.cumsum([0] + [self.arms if p.by_arm else 1 for p in self.parameters]).tolist()
        return {p.name: slice(ends[i], ends[i + 1]) for i, p in enumerate(self.parameters)}

    def start(self) -> Floats:
        values = []
        for parameter in self.parameters:
            # A vague prior's own middle can be hundreds of orders of magnitude from the data.
            middle, (lower, upper) = (
                centre_and_spread(parameter.prior)[0],
                support_of(parameter.prior),
            )
            near = np.clip(middle, parameter.typical / 10, parameter.typical * 10)
            free = unconstrained(
                np.array(near if lower < near < upper else middle), parameter.prior
            )
            values += [free] * (self.arms if parameter.by_arm else 1)
        return np.array(values)

    def constrain(self, settings: Floats) -> tuple[dict[str, Floats], Floats]:
        """The parameters' values, and the log prior density of the settings."""
        values, log_prior = {}, np.zeros(len(settings))
        for parameter, span in zip(self.parameters, self.spans.values(), strict=True):
            values[parameter.name], jacobian = constrained(settings[:, span], parameter.prior)
            log_prior += (log_kernel(parameter.prior, values[parameter.name]) + jacobian).sum(
                axis=1
            )
        return values, log_prior


class Approximation:
    """Finds the mode, and then gives the scales' density and the coefficients' draws.

    Attributes
    ----------
    centre
        The coefficients around which the likelihood is expanded: the mean of `expanded_over`.
    setting
        The mode of the unknowns, and `curvature` the negative Hessian there.
    local
        A typical relative SD for each shrunk block, which is held while the mode is found.
    """

    def __init__(self, model: Model) -> None:
        self.description = description = model.description
        self.predictor = predictor = description.predictor
        self.prior_mean: Floats = predictor.per_coefficient(
            [block.mean for block in predictor.blocks]
        )
        # Gaussian rows are exactly quadratic, but each arm's is scaled by its own unknown
        # precision.
        gaussian = [p for p in model.likelihoods if isinstance(p, Rows) and p.family.is_normal]
        self.by_arm = [
            rows.take(rows.arm == arm) for rows in gaussian for arm in np.unique(rows.arm)
        ]
        self.others = [part for part in model.likelihoods if part not in gaussian]
        arms = len(description.arms)
        sigma = tuple(p for p in description.nuisances if gaussian and p.name == "sigma")
        self.hyperparameters = Hyperparameters((*predictor.scales, *sigma), arms)
        self.plugged = Hyperparameters(
            tuple(p for p in description.nuisances if p not in sigma), arms
        )
        self.plugged_setting = self.plugged.start()
        self.setting = self.hyperparameters.start()
        self.curvature = np.eye(len(self.setting))
        self._seen: Any = None
        self._groups: list[Integers] = []
        self.local = np.full(len(predictor.shrunk), 0.3)
        self.expand(self.prior_mean[None])
        self._find_mode()
        if predictor.shrunk:
            self._settle_local()

    @property
    def inexact(self) -> list[Likelihood]:
        """The parts of the likelihood that the quadratic only approximates."""
        return [part for part in self.others if not part.is_quadratic]

    def given(self, setting: Floats) -> dict[str, Floats]:
        """The family's parameters, as settings by arms."""
        values, _ = self.plugged.constrain(setting)
        shape = len(setting), len(self.description.arms)
        return {name: np.broadcast_to(value, shape) for name, value in values.items()}

    @property
    def footprint(self) -> int:
        """Numbers worked through for one draw of `exact`."""
        return sum(part.footprint for part in self.inexact)

    @property
    def has_few_rows(self) -> bool:
        """Whether the family's parameters depend much on the draw of the coefficients."""
        return bool(self.footprint <= _FEW_ROWS_EACH * self.predictor.size)

    def exact(self, coefficients: Floats, own: Floats) -> Floats:
        """The log likelihood of the `inexact` parts, at draws and the family's setting for each.

        One setting serves all.
        """
        own = np.broadcast_to(own, (len(coefficients), own.shape[1]))
        return log_likelihood(self.inexact, coefficients, self.given(own))

    def plugged_density(self, draws: Floats, settings: Floats) -> Floats:
        """The log posterior of the family's parameters, averaged over draws of the coefficients."""
        own = np.repeat(settings, len(draws), axis=0)
        logs = self.exact(np.tile(draws, (len(settings), 1)), own).reshape(len(settings), -1)
        return np.asarray(logs.mean(axis=1) + self.plugged.constrain(settings)[1])

    def expand(self, draws: Floats) -> None:
        """Expand the likelihood at the mean of a few draws, averaging its curvature over them."""
        self.expanded_over, self.centre = draws, (centre := draws.mean(axis=0))
        unit = {"sigma": np.ones(len(self.description.arms))}
        self.pieces = [rows.quadratic(centre[None], unit) for rows in self.by_arm]
        self.squares = np.array([-2 * rows.kernel(NUMPY, centre, unit) for rows in self.by_arm])
        given = self.given(self.plugged_setting[None])
        fixed = [part.quadratic(draws, given) for part in self.others]
        self.approximated = [
            q for q, part in zip(fixed, self.others, strict=True) if not part.is_quadratic
        ]
        self.pieces += [reduce(add, fixed)] if fixed else []
        matrices = [piece.information for piece in self.pieces]
        if self.predictor.size > self.predictor.width:
            # An entry can cancel to zero at one point, so every entry ever seen counts.
            seen: Any = sum(abs(matrix) for matrix in (*matrices, self._seen) if matrix is not None)
            if self._seen is None or seen.nnz > self._seen.nnz:
                self._groups = independent_groups(self.predictor, seen)
            self._seen = seen
        self.arrow = arrow_for(matrices, self._groups)

    def sd_at(self, settings: Floats) -> Floats:
        """Each coefficient's prior SD, by setting.

        Columns past the unknowns are the shrunk blocks' relative SDs, which are otherwise `local`.
        """
        blocks, (values, _) = self.predictor.blocks, self.hyperparameters.constrain(settings)
        sds = np.tile([block.sd for block in blocks], (len(settings), 1))
        for position, block in enumerate(blocks):
            if block.scale is not None:
                sds[:, position] *= values[block.scale][:, 0]
        local = settings[:, len(self.setting) :]
        sds[:, [b.shrinkage is not None for b in blocks]] *= local if local.size else self.local
        return np.repeat(sds, [block.size for block in blocks], axis=1)

    def local_scales(self, chains: int, rng: np.random.Generator) -> LocalScales:
        """Chains for the shrunk blocks' scales, at the mode of the unknowns."""
        sd = self.sd_at(self.setting[None])[0]
        return LocalScales(self.predictor, self.quadratic(), self.centre, sd, chains, rng)

    def _weights(self, values: dict[str, Floats], settings: int) -> Floats:
        columns = [values["sigma"][:, rows.arm[0]] ** -2.0 for rows in self.by_arm]
        return np.column_stack([*columns, np.ones(settings)] if self.others else columns)

    def quadratic(self) -> Quadratic:
        """The whole likelihood's expansion at the mode of the unknowns."""
        weights = self._weights(self.hyperparameters.constrain(self.setting[None])[0], 1)[0]
        scaled = zip(weights, self.pieces, strict=True)
        return reduce(add, (Quadratic(w * q.gradient, w * q.information) for w, q in scaled))

    def solve(self, settings: Floats) -> Solution:
        values, log_density = self.hyperparameters.constrain(settings)
        weights, sd = self._weights(values, len(settings)), self.sd_at(settings)
        # Solving for the distance from the prior mean of pooled blocks, not from the centre, keeps
        # the sums accurate when a scale is near zero.
        origin = np.where(self._is_pooled, 0.0, self.centre)
        step, gap = origin - self.centre, (self.prior_mean - origin) / sd
        slopes = np.array([q.gradient - q.information @ step for q in self.pieces])
        heights = np.array(
            [(q.gradient + slope) @ step / 2 for q, slope in zip(self.pieces, slopes, strict=True)]
        )
        solution = self.arrow.solve(weights, sd**-2.0, weights @ slopes + gap / sd)
        log_density += (
            solution.log_integral + weights @ heights - (gap**2 / 2 + np.log(sd)).sum(axis=1)
        )
        for column, (rows, squares) in enumerate(zip(self.by_arm, self.squares, strict=True)):
            log_density += (
                rows.weight.sum() * np.log(weights[:, column]) - weights[:, column] * squares
            ) / 2
        return Solution(log_density, lambda x: solution.at(x) + origin[:, None], solution.arrays)

    @property
    def _is_pooled(self) -> np.ndarray:
        return np.asarray(
            self.predictor.per_coefficient(
                [bool(b.scale or b.shrinkage) for b in self.predictor.blocks]
            )
        )

    def _chunks(self, settings: int, columns: int = 1) -> list[slice]:
        return list(
            slices(settings, 4 * CHUNK // (self.arrow.footprint + 4 * columns * self.arrow.size))
        )

    def log_density(self, settings: Floats) -> Floats:
        """The unknowns' log posterior, up to a constant, with the coefficients integrated out."""
        parts = in_threads(
            lambda s: self.solve(settings[s]).log_integral, self._chunks(len(settings))
        )
        return np.asarray(np.concatenate(parts))

    def log_density_at(self, settings: Floats, local: Floats) -> Floats:
        """The same beside the shrunk blocks' relative SDs, less their prior. One row serves all."""
        rows = max(len(settings), len(local))
        both = [np.broadcast_to(part, (rows, part.shape[1])) for part in (settings, local)]
        return self.log_density(np.hstack(both))

    def draw(self, settings: Floats, each: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """`log_density`, and `each` draws of the coefficients per setting, in adjacent rows."""
        chunks = self._chunks(len(settings), each)
        coefficients = np.empty((len(settings), each, self.arrow.size))

        def fill(task: tuple[slice, np.random.Generator]) -> Floats:
            chunk, stream = task
            noise = stream.standard_normal((len(settings[chunk]), self.arrow.size, each))
            solution = self.solve(settings[chunk])
            coefficients[chunk] = solution.at(noise).mT
            return solution.log_integral

        densities = in_threads(fill, list(zip(chunks, rng.spawn(len(chunks)), strict=True)))
        return np.concatenate(densities), coefficients.reshape(-1, self.arrow.size)

    def mean(self, noise: Floats | None = None) -> Floats:
        """At the unknowns' mode: the coefficients' mean, or a draw per column of `noise`."""
        noise = np.zeros((self.arrow.size, 1)) if noise is None else noise
        return np.asarray(self.solve(self.setting[None]).at(noise[None])[0].T)

    def log_conditional(self, coefficients: Floats, settings: Floats) -> Floats:
        """Each draw's approximate log density, up to a term in its setting."""
        values, _ = self.hyperparameters.constrain(settings)
        steps, weights = coefficients - self.centre, self._weights(values, len(settings))
        total = -(((coefficients - self.prior_mean) / self.sd_at(settings)) ** 2).sum(axis=1) / 2
        for weight, piece in zip(weights.T, self.pieces, strict=True):
            total += weight * piece.at(steps)
        return np.asarray(total)

    def distance(self, point: Floats) -> float:
        """How many SDs a point is from the centre, at the mode of the hyperparameters."""
        step, sd = point - self.centre, self.sd_at(self.setting[None])[0]
        square = step @ (self.quadratic().information @ step) + ((step / sd) ** 2).sum()
        return float(np.sqrt(max(square, 0)))

    def covariance_times(self, vectors: Floats) -> Floats:
        """Rows multiplied by the coefficients' covariance at the mode of the unknowns."""
        size, count = self.arrow.size, len(vectors)
        settings = np.tile(self.setting, (count, 1))
        values, _ = self.hyperparameters.constrain(settings)
        weights, sd = self._weights(values, count), self.sd_at(settings)
        if count * self.arrow.cost > size * self.arrow.footprint:  # then factorize only once
            root = self.arrow.solve(weights[:1], sd[:1] ** -2.0, 0 * sd[:1]).at(np.eye(size)[None])
            return np.asarray(vectors @ root[0] @ root[0].T)
        parts = [
            self.arrow.solve(weights[s], sd[s] ** -2.0, vectors[s]).at(0 * vectors[s, :, None])
            for s in self._chunks(len(vectors))
        ]
        return np.concatenate(parts)[:, :, 0]

    def _find_mode(self) -> None:
        for _ in range(8):
            self._climb_coefficients()
            before = np.concatenate([self.setting, self.plugged_setting])
            if len(self.plugged_setting):
                self._fit_plugged()
                self._climb_coefficients()
            if len(self.setting):
                self.setting, self.curvature = maximize(self.log_density, self.setting)
            moved = np.abs(np.concatenate([self.setting, self.plugged_setting]) - before).max(
                initial=0
            )
            if not self.inexact or moved < 0.05:
                break
        if len(before):
            self._climb_coefficients()

    def _settle_local(self) -> None:
        chains = self.local_scales(32, np.random.default_rng(0))
        chains.run(5)
        drawn, self.local = chains.run(1), chains.typical()
        if self.inexact:
            self._find_mode()
        if len(self.setting):
            # At `local` every block fits a little noise, which no real draw of the scales does.
            middling = middle_row(drawn, self.log_density_at(self.setting[None], drawn))
            density = partial(self.log_density_at, local=middling)
            self.setting, self.curvature = maximize(density, self.setting)
        if not self.inexact:
            self._climb_coefficients()

    def _fit_plugged(self) -> None:
        """At the coefficients' mode a few rows can be fitted so well as to seem free of noise."""
        noise = np.random.default_rng(0).standard_normal((self.arrow.size, 2))
        draws = self.mean(np.hstack([noise, -noise])) if self.has_few_rows else self.centre[None]
        density = partial(self.plugged_density, draws)
        self.plugged_setting, _ = maximize(density, self.plugged_setting)
        self.expand(self.centre[None])

    def _climb_coefficients(self) -> None:
        """Newton's method on the coefficients."""
        if not self.inexact:
            return self.expand(self.mean())
        sd = self.sd_at(self.setting[None])[0]
        given = {name: value[0] for name, value in self.given(self.plugged_setting[None]).items()}
        if self.by_arm:
            given["sigma"] = self.hyperparameters.constrain(self.setting[None])[0]["sigma"][0]
        parts = [*self.by_arm, *self.others]

        def height(point: Floats) -> float:
            with np.errstate(all="ignore"):
                fit = sum(part.evaluate(point[None], given)[0] for part in parts)
            return float(fit - (((point - self.prior_mean) / sd) ** 2).sum() / 2)

        def step_from(point: Floats) -> Floats | None:
            self._expand_at(point)
            peak = self.mean()[0]
            return np.asarray(peak - point) if self.distance(peak) > _NEAR else None

        return self._expand_at(newton(height, step_from, self.centre, steps=100, least_gain=1e-3))

    def _expand_at(self, point: Floats) -> None:
        if not np.array_equal(point, self.centre):
            self.expand(point[None])
