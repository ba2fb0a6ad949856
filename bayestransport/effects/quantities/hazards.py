"""People's hazards, step by step through time, with what is assumed of them past follow-up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from bayestransport.core.arrays import Floats, Tensor
from bayestransport.core.design import Design
from bayestransport.effects.quantities.quantity import Posterior
from bayestransport.outcomes.links import normal_nodes
from bayestransport.outcomes.survival.outcome import Survival
from bayestransport.regression.ability import require_regression
from bayestransport.regression.description import Description
from bayestransport.regression.structure.coefficients import in_part

type Steps = Iterator[tuple[float, list[Tensor]]]

# Log hazards are kept between these, where nobody survives and where nobody fails.
_LOG_LIMIT = 200.0
_LEAST = np.exp(-_LOG_LIMIT)


def survival_of(description: Description) -> Survival:
    """The outcome of a model that a quantity's `check` has passed."""
    assert isinstance(description.response, Survival)
    return description.response


def competes_in_clusters(description: Description) -> bool:
    predictor = require_regression(description, "A survival curve")
    return sum(1 for _ in predictor.of_kind("cluster_effect")) > 1


@dataclass(frozen=True, eq=False)
class Course:
    """One arm's steps between `knots`, within each of which every hazard is constant.

    Attributes
    ----------
    effect
        By step, the share of the arm's log hazard ratio against control that is left.
    background
        By step past follow-up, the life table's hazard at each point.
    """

    posterior: Posterior
    arm: int
    knots: Floats
    effect: Floats
    background: Floats | None = None

    @property
    def wanes(self) -> bool:
        return bool((self.effect < 1).any())

    @property
    def follows_one_predictor(self) -> bool:
        """Whether points differ in nothing but one number, the arm's own linear predictor."""
        is_shared = self.background is None or self.background.shape[1] == 1
        is_shared &= not isinstance(self.posterior.study, np.ndarray)
        is_shared &= np.shape(self.posterior.kept.get(self.arm, 1.0))[-1:] in ((), (1,))
        return is_shared and not (self.wanes or survival_of(self.posterior.description).competes)

    def clusters(self, etas: Sequence[Tensor]) -> Iterator[tuple[float, list[list[Tensor]]]]:
        """For each kind of cluster its share, and each arm's relative hazards by cause."""
        nodes = [[(0, 1)] if sd is None else normal_nodes(sd) for sd in self._cluster_sds]
        for node in product(*nodes):
            scores, shares = zip(*node, strict=True)
            yield np.prod(shares), self._relative(etas, scores)

    def paths(self, etas: Sequence[Tensor]) -> Iterator[tuple[float, Steps]]:
        """Shares and steps, over which a quantity averages to its mean over clusters."""
        if competes_in_clusters(self.posterior.description):
            yield 1.0, self._marginal_steps(etas)
        else:
            yield from ((share, self._steps(relative)) for share, relative in self.clusters(etas))

    @cached_property
    def _cluster_sds(self) -> list[Tensor | None]:
        causes = survival_of(self.posterior.description).causes
        return [self.posterior.sd_of(in_part(cause, "cluster_effect")) for cause in causes]

    def _relative(self, etas: Sequence[Tensor], scores: Sequence[float]) -> list[list[Tensor]]:
        """In a cluster with these standard normal scores, by cause."""
        moves = [
            0 if sd is None else z * sd for z, sd in zip(scores, self._cluster_sds, strict=True)
        ]
        used = (self.arm, 0) if self.wanes else (self.arm,)
        by_cause = [[etas[a][k] for k in range(2)] if moves[1:] else [etas[a]] for a in used]
        moved = (zip(own, moves, strict=True) for own in by_cause)
        return [[self.posterior.ops.exp(eta + move) for eta, move in own] for own in moved]

    def _marginal_steps(self, etas: Sequence[Tensor]) -> Steps:
        """Each cause's hazard among all clusters together, taken as constant within a step.

        A cluster's effects on the causes are independent, so no pairs of them need be summed.
        """
        ops, lengths = self.posterior.ops, np.diff(self.knots)
        free: list[list[Tensor]] = [[_LEAST, _LEAST] for _ in lengths]
        for score, share in max(map(normal_nodes, self._cluster_sds), key=len):
            logs, steps = [np.log(share)] * 2, self._steps(self._relative(etas, [score] * 2))
            for sums, (length, hazards) in zip(free, steps, strict=True):
                for cause, hazard in enumerate(hazards):
                    logs[cause] = hazard * -length + logs[cause]
                    sums[cause] = ops.exp(logs[cause]) + sums[cause]
        for length, before, after in zip(lengths, [[1.0, 1.0], *free], free, strict=False):
            falls = (ops.log(old / new) for old, new in zip(before, after, strict=True))
            yield length, [(fall / length).clip(_LEAST, np.inf) for fall in falls]

    def _steps(self, relative: list[list[Tensor]]) -> Steps:
        """Each step's length, and its hazards by cause. `relative` is from `clusters`."""
        own = self._hazards(self.arm, relative[0])
        if not self.wanes:
            yield from zip(np.diff(self.knots), own, strict=True)
            return
        control = self._hazards(0, relative[1])
        for length, left, ours, theirs in zip(
            np.diff(self.knots), self.effect, own, control, strict=True
        ):
            if 0 < left < 1:
                ours = [b * (a / b) ** left for a, b in zip(ours, theirs, strict=True)]
            yield length, ours if left else theirs

    def cumulative(self, relative: list[list[Tensor]]) -> Tensor:
        """The cumulative hazard of every cause together, at the last knot."""
        if self.wanes or self.background is not None or self.arm in self.posterior.kept:
            return sum(length * sum(hazards) for length, hazards in self._steps(relative))
        baselines, study = self._by_arm[self.arm]
        return sum(
            own * (rates * np.diff(self.knots)).sum(axis=-1)[..., study]
            for own, rates in zip(relative[0], baselines, strict=True)
        )

    def _hazards(self, arm: int, relative: list[Tensor]) -> Iterator[list[Tensor]]:
        (baselines, study), count = self._by_arm[arm], len(self.knots) - 1
        first = count - (0 if self.background is None else len(self.background))
        kept = self.posterior.kept.get(arm)
        controls = [] if kept is None else self._by_arm[0][0]
        for step in range(count):
            rates = [own[..., study, step] for own in baselines]
            for cause, control in enumerate(own[..., study, step] for own in controls):
                rates[cause] = control * (rates[cause] / control) ** kept
            hazards = [own * rate for own, rate in zip(relative, rates, strict=True)]
            if self.background is not None and step >= first:
                # Only what exceeded the life table's hazard at the end of follow-up keeps its
                # trend, so that ageing is not counted twice. Other causes of death come last.
                if step == first:
                    excess = (1 - self.background[0] / hazards[-1]).clip(1e-12, 1)
                hazards[-1] = self.background[step - first] + excess * hazards[-1]
            yield hazards

    @cached_property
    def _by_arm(self) -> dict[int, tuple[list[Tensor], Tensor]]:
        """The baselines that are needed, which serve every kind of cluster."""
        needs_control = self.wanes or self.arm in self.posterior.kept
        return {arm: self._baselines(arm) for arm in {self.arm, 0 if needs_control else self.arm}}

    def _baselines(self, arm: int) -> tuple[list[Tensor], Tensor]:
        """By cause, hazards that end in studies by steps; and each point's place among those."""
        posterior, study = self.posterior, self.posterior.study
        description = posterior.description
        if isinstance(study, np.ndarray):
            # The average study comes last, where a position of -1 finds it.
            studies, own = (*range(len(description.studies)), -1), study
        else:
            studies, own = () if study is None else (study,), np.zeros(1, dtype=np.int64)
        interval = survival_of(description).timeline.extended.interval(self.knots[1:])
        rows = np.arange(max(len(studies), 1))[:, None] * (interval[-1] + 1) + interval
        designs = _designs(description, arm, studies, float(self.knots[-1]))
        logs = (d.predict(posterior.coefficients).clip(-_LOG_LIMIT, _LOG_LIMIT) for d in designs)
        return [posterior.ops.exp(each)[..., rows] for each in logs], own


@lru_cache(maxsize=16)  # they take longer to build than to apply to a chunk of draws
def _designs(
    description: Description, arm: int, studies: tuple[int, ...], time: float
) -> list[Design]:
    survival, layout = survival_of(description), require_regression(description, "A survival curve")
    intervals, arms = survival.timeline.extended.up_to(time), np.full(max(len(studies), 1), arm)
    study = np.array(studies) if studies else None
    designs = [intervals.design(layout, arms, study, cause) for cause in survival.causes]
    if len(studies) > 1:
        return designs
    # For a few rows, one small product is quicker than a look-up for every interval.
    matrices = (design.matrix(layout.size).toarray() for design in designs)
    return [
        Design(own, np.zeros((0, 0), int), np.zeros((0, 0)), layout.size, 0) for own in matrices
    ]
