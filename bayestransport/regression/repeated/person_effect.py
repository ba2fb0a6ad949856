"""Missed visits of a yes-or-no outcome or a count, from a model with a normal person effect.

Each visit has its own coefficients. The person effects are integrated out, on nodes that follow
each person's posterior, and the coefficients are drawn from a normal at their mode.
"""

import numpy as np

from bayestransport.core.arrays import NUMPY, Floats
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.numerics.solvers import ascend
from bayestransport.outcomes import all_families
from bayestransport.outcomes.links import LINKS
from bayestransport.populations.imputation.basis import Kind
from bayestransport.regression.repeated.panel import IMPUTATIONS, Panel

_NODES = np.linspace(-4, 4, 17)
_MOST_STEPS, _SETTLED = 40, 0.01
_MOST_COEFFICIENTS, _MOST_CELLS = 4000, 2_000_000
# Prior SDs in log odds or log ratios: of a term's mean over the arms, and of their contrasts.
_SDS = {Kind.CONSTANT: (3.0, 2.5), Kind.MAIN: (1.5, 1.0), Kind.NAMED: (1.5, 1.0)}
_MANY_LEVELS, _POOLED, _PERSON_SD = 16, (0.7, 0.4), 3.0
_MOST_SHAPE = 1000.0


class _Mixed:
    """The parameters are each visit's coefficients in turn, and then the person effects' SD."""

    def __init__(self, panel: Panel, is_count: bool) -> None:
        self.panel, self.is_count = panel, is_count
        self.family = all_families()["negative_binomial" if is_count else "binomial"]
        self.link = LINKS["log" if is_count else "logit"]
        self.seen = ~np.isnan(panel.outcomes)[..., None]
        self.y = np.nan_to_num(panel.outcomes)[..., None]
        crude = (np.nansum(panel.outcomes, axis=0) + 0.5) / (
            (panel.exposures * self.seen[..., 0]).sum(axis=0) + (0 if is_count else 1)
        )
        self.offset = self.link.forward(crude) + np.log(panel.exposures)
        columns = [
            (contrast, place, _sds(block.kind, len(block.places))[contrast > 0])
            for contrast in range(len(panel.coding))
            for block, by_arm in zip(panel.blocks, panel.by_arm, strict=True)
            if block.kind in _SDS and (by_arm or not contrast)
            for place in block.places
        ]
        self.contrast, self.place, sds = map(np.array, zip(*columns, strict=True))
        self.precision = np.append(np.tile(sds, len(crude)), _PERSON_SD) ** -2.0
        _require_size(len(self.precision), self.y.size)
        self.design, self.shape = self.design_in(0, panel.arm), 5.0
        self.nodes = np.tile(_NODES, (len(self.y), 1))

    def design_in(self, index: int, arm: np.ndarray) -> Floats:
        coding = self.panel.coding[arm][:, self.contrast]
        return np.asarray(self.panel.design(index)[:, self.place] * coding)

    def eta(self, point: Floats, design: Floats) -> Floats:
        """People by visits by nodes."""
        fixed = self.offset + design @ point[:-1].reshape(self.y.shape[1], -1).T
        return np.asarray(fixed[..., None] + point[-1] * self.nodes[:, None])

    def weights(self, point: Floats, shape: float | None = None) -> tuple[Floats, float]:
        """Each person's posterior over their nodes, and the log posterior up to a constant."""
        given = {"shape": np.array([shape or self.shape])}
        each = self.family.kernel(NUMPY, self.link, self.eta(point, self.design), self.y, given)
        logs = (each * self.seen).sum(axis=1) - self.nodes**2 / 2
        top = logs.max(axis=1, keepdims=True)
        weights = np.exp(logs - top)
        total = weights.sum(axis=1, keepdims=True)
        return weights / total, float((top + np.log(total)).sum() - self.precision @ point**2 / 2)

    def adapt(self, point: Floats) -> None:
        """Move the nodes to each person's posterior, and a count's shape towards its mode."""
        for _ in range(2):
            weights, spacing = self.weights(point)[0], self.nodes[:, 1] - self.nodes[:, 0]
            mean = np.vecdot(weights, self.nodes)[:, None]
            sd = np.sqrt(np.vecdot(weights, (self.nodes - mean) ** 2))
            self.nodes = mean + np.maximum(sd, spacing / 2)[:, None] * _NODES
        if self.is_count:
            shapes = np.minimum(self.shape * np.array([0.5, 0.85, 1, 1.15, 3]), _MOST_SHAPE)
            self.shape = max(shapes, key=lambda shape: self.weights(point, shape)[1])

    def curvature(self, point: Floats) -> tuple[Floats, Floats]:
        """The gradient, and a root of the inverse of the observed information."""
        weights, design = self.weights(point)[0][:, None], self.design
        both = self.family.score_and_weight(
            self.link, self.eta(point, design), self.y, {"shape": np.array([self.shape])}
        )
        score, bend = (own * self.seen for own in both)
        # How each visit's predictor, and then the SD, moves each person's log likelihood.
        score = np.hstack([score, score.sum(axis=1, keepdims=True) * self.nodes[:, None]])
        mean = (score * weights).sum(axis=2)
        gaps = score - mean[..., None]
        bent, visits = bend * weights, self.y.shape[1]
        designs = [design] * visits + [np.ones((len(design), 1))]
        blocks = []
        for visit, left in enumerate(designs):
            own = -np.vecdot(gaps, gaps[:, [visit]] * weights)
            if visit < visits:
                own[:, visit] += bent[:, visit].sum(axis=1)
                own[:, -1] += np.vecdot(bent[:, visit], self.nodes)
            else:
                own[:, :-1] += np.vecdot(bent, self.nodes[:, None])
                own[:, -1] += np.vecdot(bent.sum(axis=1), self.nodes**2)
            blocks.append([left.T * own[:, k] @ right for k, right in enumerate(designs)])
        gradient = np.append(mean[:, :-1].T @ design, mean[:, -1].sum()) - self.precision * point
        strengths, axes = np.linalg.eigh(np.block(blocks) + np.diag(self.precision))
        return gradient, axes / np.sqrt(np.maximum(np.abs(strengths), self.precision.min()))

    def mode(self) -> tuple[Floats, Floats]:
        point = np.append(np.zeros(len(self.precision) - 1), 1.0)
        for _ in range(_MOST_STEPS):
            shape = self.shape
            self.adapt(point)
            gradient, root = self.curvature(point)
            before, step = self.weights(point)[1], root @ (gradient @ root)
            step /= max(1, np.abs(step).max())
            point, after = ascend(lambda at: self.weights(at)[1], point, step, before)
            if after - before < _SETTLED and shape == self.shape:
                break
        return point, root


def _sds(kind: Kind, columns: int) -> tuple[float, float]:
    return _POOLED if columns > _MANY_LEVELS else _SDS[kind]


def _require_size(coefficients: int, cells: int) -> None:
    if coefficients > _MOST_COEFFICIENTS or cells > _MOST_CELLS:
        raise BayesTransportError(
            f"A person effect is limited to {_MOST_COEFFICIENTS:,} coefficients over all visits "
            f"and {_MOST_CELLS:,} people times visits, and this needs {coefficients:,} and "
            f"{cells:,}. Keep fewer visits or terms."
        )


def impute_discrete(panel: Panel, rng: np.random.Generator, *, is_count: bool) -> Floats:
    """Imputations by wanted people. One who jumps keeps their own person effect."""
    model, wanted, followed = _Mixed(panel, is_count), panel.wanted, panel.followed
    mode, root = model.mode()
    noise = rng.standard_normal((IMPUTATIONS // 2, len(mode))) @ root.T
    drawn = []
    for index in range(IMPUTATIONS):
        pair, is_second = divmod(index, 2)
        point = mode - noise[pair] if is_second else mode + noise[pair]
        model.design = model.design_in(pair, panel.arm)
        below = np.cumsum(model.weights(point)[0][wanted], axis=1)[:, :-1]
        node = (below < rng.random((len(wanted), 1))).sum(axis=1)
        eta = model.eta(point, model.design_in(pair, followed))[wanted, panel.position, node]
        mean = model.link.inverse(NUMPY, eta)
        if is_count:
            drawn.append(rng.poisson(rng.gamma(model.shape, mean / model.shape)))
        else:
            drawn.append(rng.binomial(1, mean))
    return np.array(drawn, dtype=float)
