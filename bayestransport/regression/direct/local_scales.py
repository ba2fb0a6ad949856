"""The local scales of shrunk blocks, by Gibbs sampling on the likelihood's quadratic form.

There are too many for importance sampling. Many short chains run as one array, with every other
coefficient integrated out and the model's few other unknowns held at their mode.
"""

from typing import Any

import numpy as np

from bayestransport.core.arrays import Floats, Integers
from bayestransport.outcomes.likelihoods.individuals import Quadratic
from bayestransport.regression.structure.predictor import Predictor

# Blocks whose squared canonical correlation passes this can stand in for each other.
_ALIKE = 0.5
_SWAPS_PER_SWEEP = 3
_SWEEPS_PER_REDRAW = 6
# Outweighs rounding where the data have no noise.
_JITTER = 1e-11


class LocalScales:
    """The chains. They start with every block at its full width, from which shrinking is quick.

    Coefficients are in units of that width, on each block's own axes of information, and have the
    likelihood exp(pull @ x - x @ information @ x / 2).
    """

    def __init__(
        self,
        predictor: Predictor,
        quadratic: Quadratic,
        centre: Floats,
        sd: Floats,
        chains: int,
        rng: np.random.Generator,
    ) -> None:
        """`quadratic` is around `centre`, and `sd` is each other coefficient's prior SD."""
        self.rng, blocks = rng, predictor.shrunk
        self.sizes = np.array([block.size for block in blocks])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.spans = [slice(a, a + n) for a, n in zip(self.starts, self.sizes, strict=True)]
        self.sds = np.array([block.shrinkage.sds for block in blocks if block.shrinkage])
        self.log_prior = np.array([b.shrinkage.log_probabilities for b in blocks if b.shrinkage])
        information, pull = _marginal(predictor, quadratic, centre, sd)
        axes = np.zeros_like(information)
        for block, span in zip(blocks, self.spans, strict=True):
            axes[span, span] = block.sd * np.linalg.eigh(information[span, span])[1]
        self.information, self.pull = axes.T @ information @ axes, axes.T @ pull
        self.information += np.diag(_JITTER * self.information.diagonal())
        # Of the precision at full width, which unlike the information is never singular.
        self.root = np.linalg.cholesky(self.information + np.eye(len(pull)))
        self.alike = self._alike_pairs()
        self.level = np.full((len(blocks), chains), self.sds.shape[1] - 1)
        self.coefficients = np.zeros((len(pull), chains))
        self._tables = [self._table(position) for position in range(len(blocks))]
        self._swept = 0

    def run(self, sweeps: int) -> Floats:
        """Each block's relative SD after each sweep, as rows by blocks, chain after chain."""
        kept = []
        for _ in range(sweeps):
            if self._swept % _SWEEPS_PER_REDRAW == 0:
                self._redraw()
            self._sweep()
            for pair in self.rng.permutation(self.alike)[:_SWAPS_PER_SWEEP]:
                self._swap(pair)
            self._swept += 1
            kept.append(np.take_along_axis(self.sds, self.level, axis=1))
        return np.array(kept).transpose(2, 0, 1).reshape(-1, len(self.sds))

    def typical(self) -> Floats:
        """One relative SD for each block, that makes it about as wide as in the chains."""
        squares = np.add.reduceat((self.coefficients**2).mean(axis=1), self.starts)
        return np.asarray(np.clip(np.sqrt(squares / self.sizes), self.sds[:, 0], 1))

    def _table(self, position: int) -> tuple[Floats, ...]:
        """A block's pull and ties; by level, half its variances, its log odds, and its SDs."""
        span, prior = self.spans[position], self.sds[position, :, None] ** 2
        ties = self.information[span].copy()
        ties[:, span] = 0
        gain = 1 + self.information.diagonal()[span] * prior
        odds = self.log_prior[position] - np.log(gain).sum(axis=1) / 2
        sds = np.sqrt(prior / gain).T.copy()
        return self.pull[span, None], ties, prior / gain / 2, odds[:, None], sds

    def _sweep(self) -> None:
        """Each block's scale with its coefficients integrated out, and then those."""
        uniform = self.rng.random(self.level.shape, dtype=np.float32)
        normal = self.rng.standard_normal(self.coefficients.shape)
        add_up = np.tri(self.sds.shape[1], dtype=np.float32)
        for position, (own, ties, halves, odds, sds) in enumerate(self._tables):
            span = self.spans[position]
            pull = own - np.dot(ties, self.coefficients)
            logs = np.dot(halves, pull * pull) + odds
            logs -= np.maximum.reduce(logs)
            # 32 bits, for their quick exponential.
            below = np.dot(add_up, np.exp(np.maximum(logs, -50, dtype=np.float32)))
            self.level[position] = level = (below < uniform[position] * below[-1]).argmin(axis=0)
            sd = sds.take(level, axis=1)
            self.coefficients[span] = sd * (sd * pull + normal[span])

    def _sd(self, blocks: Integers, level: Integers) -> Floats:
        """Some blocks' prior SDs at these levels, as chains by coefficients."""
        own = np.take_along_axis(self.sds[blocks], level, axis=1)
        return np.repeat(own, self.sizes[blocks], axis=0).T

    def _redraw(self) -> None:
        """All coefficients at once, which moves them along ridges that no one block can follow."""
        sd = self._sd(np.arange(len(self.sds)), self.level)
        noise = self.rng.standard_normal((2, *sd.shape))
        pulls = self.pull + noise[0] @ self.root.T + noise[1] * np.sqrt(sd**-2.0 - 1)
        if not self._swept:  # the chains still share their scales
            precision = self.information + np.diag(sd[0] ** -2.0)
            self.coefficients = np.linalg.solve(precision, pulls.T)
            return
        precision, diagonal = self.information.copy(), self.information.diagonal() + sd**-2.0
        for chain, (own, pull) in enumerate(zip(diagonal, pulls, strict=True)):
            np.fill_diagonal(precision, own)
            self.coefficients[:, chain] = np.linalg.solve(precision.T, pull)

    def _alike_pairs(self) -> Integers:
        white = (self.information.diagonal() + 1) ** -0.5
        squares = (self.information * np.outer(white, white)) ** 2
        by_block = np.maximum.reduceat(np.add.reduceat(squares, self.starts), self.starts, axis=1)
        return np.argwhere(np.triu(by_block > _ALIKE, 1))

    def _swap(self, pair: Integers) -> None:
        """Offer two blocks each other's scale, with the coefficients of both integrated out."""
        rows = np.r_[self.spans[pair[0]], self.spans[pair[1]]]
        own = self.information[np.ix_(rows, rows)]
        others = self.information[rows] @ self.coefficients - own @ self.coefficients[rows]
        pull = (self.pull[rows, None] - others).T[..., None]
        levels = np.array([self.level[pair], self.level[pair[::-1]]])
        sd = np.array([self._sd(pair, level) for level in levels])
        factor = np.linalg.cholesky(own + np.eye(len(rows)) * sd[..., None] ** -2.0)
        white = np.linalg.solve(factor, pull)
        logs = (white[..., 0] ** 2 / 2 - np.log(sd * factor.diagonal(0, -2, -1))).sum(axis=-1)
        logs += self.log_prior[pair[:, None], levels].sum(axis=1)
        # Barker's rule: a swap that is always taken would only alternate.
        taken = (logs[1] - logs[0] > self.rng.logistic(size=len(pull))).astype(int)
        chosen = taken, np.arange(len(taken))
        self.level[pair] = np.where(taken, levels[1], levels[0])
        noise = self.rng.standard_normal(pull.shape)
        drawn = np.linalg.solve(factor[chosen].mT, white[chosen] + noise)
        self.coefficients[rows] = drawn[..., 0].T


def middle_row(rows: Floats, values: Floats) -> Floats:
    """The row with the median value, as a matrix."""
    return rows[[np.argsort(values)[len(rows) // 2]]]


def _marginal(
    predictor: Predictor, quadratic: Quadratic, centre: Floats, sd: Floats
) -> tuple[Floats, Floats]:
    """The shrunk coefficients' information and pull, with the others integrated out."""
    is_shrunk = predictor.per_coefficient([b.shrinkage is not None for b in predictor.blocks])
    own, rest = np.flatnonzero(is_shrunk), np.flatnonzero(~is_shrunk)
    mean = predictor.per_coefficient([block.mean for block in predictor.blocks])
    pull = quadratic.gradient + quadratic.information @ (centre - mean)
    information: Any = quadratic.information
    corner, edge, inner = (information[a][:, b] for a, b in ((own, own), (rest, own), (rest, rest)))
    if isinstance(information, np.ndarray):
        slopes = np.linalg.solve(inner + np.diag(sd[rest] ** -2.0), edge)
    else:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        corner, edge = corner.toarray(), edge.toarray()
        slopes = splu(sparse.csc_array(inner + sparse.diags_array(sd[rest] ** -2.0))).solve(edge)
    return corner - edge.T @ slopes, pull[own] - pull[rest] @ slopes
