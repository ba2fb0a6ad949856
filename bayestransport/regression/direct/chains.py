"""Many short Metropolis chains, for a likelihood too far from quadratic for weights.

A chain's state is its scales and the normal scores from which the quadratic makes coefficients, so
the scales move freely and no funnel forms. A group with no events has a long tail, which falls
nearly on one score. Each score's proposal is fitted to that shape, and the chains find the rest.
"""

from dataclasses import dataclass
from itertools import islice, repeat
from statistics import NormalDist

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.regression.direct.factors import Factors, most_kept
from bayestransport.regression.direct.family_parameters import FamilyProposal
from bayestransport.regression.direct.skewness import exact_over_quadratic

_CHAINS, _LEAST_EACH = (64, 200), 20
# Rounds of fitting the proposal, and the steps in each.
_ROUNDS, _STEPS = 4, 14
_ACCEPTANCE = 0.3
# Where factorizing takes over so many nanoseconds, so many chains are offered the same scales.
_DEAR, _SHARING = 3e4, 4
# Chains run on towards the draws asked for while that takes under the first of these, in rough
# nanoseconds. They give up past the second, once they are as long as would cost NUTS as much.
_SPARE_WORK, _MOST_WORK, _MOST_STEPS = 1e9, 1e10, 600
# Chains with this share of the draws that they need are one doubling away, and go on.
_NEARLY = 0.7
# The mean of hypot(1, score).
_BEND = 1.3545


@dataclass(frozen=True, eq=False)
class _Shape:
    """A normal distribution for each score, bent so that one tail is longer than the other."""

    mean: Floats
    sd: Floats
    skew: Floats

    @classmethod
    def of(cls, scores: Floats) -> "_Shape":
        """From draws by chains by scores. What could be noise is left as the quadratic has it."""
        size = effective_size(scores)

        def beyond_noise(value: Floats, variance: Floats | float) -> Floats:
            return np.asarray(value * np.clip(1 - 3 * variance / size / value**2, 0, 1))

        mean, sd = scores.mean(axis=(0, 1)), scores.std(axis=(0, 1))
        skewness = beyond_noise((((scores - mean) / sd) ** 3).mean(axis=(0, 1)), 6)
        skew = np.clip(skewness / 1.6, -0.85, 0.85)
        # Chains reach a long tail last, so its proposal is a little wider than they have shown.
        wider = np.exp(beyond_noise(np.log(sd), 0.5)) * (1 + 0.3 * np.abs(skew))
        return cls(beyond_noise(mean, sd**2), wider, skew)

    def __call__(self, white: Floats) -> tuple[Floats, Floats]:
        """The scores, and the log of their standard normal density over this one."""
        root = np.sqrt(1 + white**2)
        scores = self.mean + self.sd * (white + self.skew * (root - _BEND))
        logs = (white**2 - scores**2) / 2 + np.log1p(self.skew * white / root)
        return scores, logs.sum(axis=1)

    def inverse(self, scores: Floats) -> Floats:
        bent, room = (scores - self.mean) / self.sd + self.skew * _BEND, 1 - self.skew**2
        return np.asarray((bent - self.skew * np.sqrt(bent**2 + room)) / room)


def effective_size(values: Floats) -> Floats:
    """Of draws by independent chains by quantities, from how far the chains' means differ."""
    between = values.mean(axis=0).var(axis=0, ddof=1)
    return np.asarray(values.shape[1] * (values.var(axis=(0, 1)) + 1e-300) / (between + 1e-300))


def _normal_scores(values: Floats) -> Floats:
    """Of each quantity's ranks, as for NUTS's ESS. A shrunk block's own variance is all tail."""
    columns = values.reshape(-1, values.shape[-1]).T
    halves = 2 * columns.shape[1]
    scores = np.array([NormalDist().inv_cdf(k / halves) for k in range(1, halves)])
    ranks = []
    for column in columns:
        _, position, ties = np.unique(column, return_inverse=True, return_counts=True)
        ranks.append((2 * np.cumsum(ties) - ties - 1)[position])
    return np.reshape(scores[np.transpose(ranks)], values.shape)


class _Chains:
    """Each step offers every chain new scores, or new scales from `pool`.

    The scores are the coefficients' and then those of the family's parameters.
    """

    def __init__(
        self, family: FamilyProposal, pool: Floats, count: int, rng: np.random.Generator
    ) -> None:
        self.family, self.rng, approximation = family, rng, family.approximation
        self.pool = (row for _ in repeat(None) for row in rng.permutation(pool))
        size = approximation.arrow.size + len(approximation.plugged_setting)
        self.shape, self.share = _Shape(np.zeros(size), np.ones(size), np.zeros(size)), 0.5
        self.moves = ["scores", "scales", "scores", "scores"] if pool.size else ["scores"]
        # Near the mode, since a draw of the quadratic may lie far past a group's wall.
        white = 0.3 * rng.standard_normal((count, size))
        self.factors = Factors(approximation, self._settings(count))
        self.state = self._at(self.factors, white)
        self.sharing = _SHARING if pool.size and approximation.arrow.cost > _DEAR else 1
        self.steps = 0

    def _settings(self, count: int) -> Floats:
        return np.array(list(islice(self.pool, count)))

    def _at(self, factors: Factors, white: Floats) -> dict[str, Floats]:
        approximation = self.family.approximation
        scores, logs = self.shape(white)
        normal, others = np.hsplit(scores, [approximation.arrow.size])
        coefficients, (own, ratio) = factors(normal), self.family.at(others)
        logs += ratio + exact_over_quadratic(approximation, coefficients, own)
        drawn = np.hstack([np.repeat(factors.settings, factors.each, axis=0), own, coefficients])
        return {"white": white, "scores": scores, "drawn": drawn, "logs": logs}

    def step(self) -> None:
        state, rng, move = self.state, self.rng, self.moves[self.steps % len(self.moves)]
        white, factors = state["white"], self.factors
        count = len(white)
        if move == "scales":
            offered = self._settings(count // self.sharing)
            factors = Factors(factors.approximation, offered, self.sharing)
        else:
            # Some scores are drawn afresh. A shorter step gets a chain out of a far tail.
            share = self.share * rng.lognormal(0, 0.5, (count, 1))
            length = np.where(rng.random((count, 1)) < 0.75, 1.0, 0.4)
            length = length * (rng.random(white.shape) < share / length**2)
            white = np.sqrt(1 - length**2) * white + length * rng.standard_normal(length.shape)
        offer = self._at(factors, white)
        with np.errstate(invalid="ignore"):
            taken = -rng.exponential(size=count) < offer["logs"] - state["logs"]
        self.state = {name: np.where(taken, offer[name].T, state[name].T).T for name in state}
        self.steps += 1
        if move == "scales":
            self.factors.adopt(factors, np.flatnonzero(taken))
        if move == "scores" and self.steps <= _ROUNDS * _STEPS:
            self.share = min(self.share * np.exp(taken.mean() - _ACCEPTANCE), 1.5)

    def run(self, draws: int, apart: int) -> Floats:
        """Settings, the family's and coefficients side by side, as draws by chains.

        The proposal is then fitted to them, for the next run.
        """
        kept, scores = [], []
        for _ in range(draws):
            for _ in range(apart):
                self.step()
            kept.append(self.state["drawn"])
            scores.append(self.state["scores"])
        self.shape = _Shape.of(np.array(scores[draws // 3 :]))
        white = self.shape.inverse(scores[-1])
        self.state = self._at(self.factors, white)
        return np.array(kept)


def run_chains(
    family: FamilyProposal, pool: Floats, count: int, least: float, rng: np.random.Generator
) -> tuple[list[Floats], float]:
    """At least `count` settings, family's settings and coefficients, and their effective size.

    `pool` holds draws of the settings under the quadratic. The chains are doubled in length until
    they are worth `least` draws, or have taken too long. Each one's draws stay together.
    """
    approximation = family.approximation
    number = int(np.clip(min(count // _LEAST_EACH, most_kept(approximation)), *_CHAINS))
    number -= number % _SHARING
    chains, each = _Chains(family, pool, number, rng), max(_LEAST_EACH, -(-count // number))
    for _ in range(_ROUNDS):
        chains.run(_STEPS // 2, 2)
    arrow, rows = approximation.arrow, approximation.footprint
    work = 5e5 + number * (arrow.cost + 100 * arrow.size + 15 * rows)
    ends = np.cumsum([pool.shape[1], len(approximation.plugged_setting)])
    # Single groups are many, and the least of their noisy figures would understate them all.
    judged = slice(ends[-1] + approximation.predictor.width)
    apart, kept = 2, chains.run(each, 2)
    while True:
        values = _normal_scores(kept[..., judged])
        size = float(min(effective_size(values).min(), effective_size(np.abs(values)).min()))
        # Chains that share offers err alike, which they cannot show, until the pool is used up.
        offers = number / chains.sharing * each * apart / len(chains.moves)
        size = 1 / (1 / size + (1 - 1 / chains.sharing) * max(1 / offers - 1 / len(pool), 0))
        if size >= least:
            is_done = size >= 3 * least or chains.steps * work > _SPARE_WORK
        else:
            is_long = chains.steps * work > _MOST_WORK and chains.steps > _MOST_STEPS
            is_done = is_long and size < _NEARLY * least
        if is_done or chains.steps > 8 * _MOST_STEPS:
            return np.hsplit(np.vstack(list(kept.swapaxes(0, 1))), ends), size
        kept = np.concatenate([kept, chains.run(each, apart)])[1::2]
        apart *= 2
