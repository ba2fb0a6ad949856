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

# Log hazards are kept between these, where nobody survives and where nobody fails.
_LOG_LIMIT = 200.0


def survival_of(description: Description) -> Survival:
    """The outcome of a model that a quantity's `check` has passed."""
    assert isinstance(description.response, Survival)
    return description.response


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
        posterior, causes = self.posterior, survival_of(self.posterior.description).causes
        sds = [posterior.sd_of(in_part(cause, "cluster_effect")) for cause in causes]
        nodes = [[(0, 1)] if s is None else [(z * s, w) for z, w in normal_nodes(s)] for s in sds]
        used = (self.arm, 0) if self.wanes else (self.arm,)
        by_cause = [[etas[a][k] for k in range(2)] if causes[1:] else [etas[a]] for a in used]
        for node in product(*nodes):
            moves, shares = zip(*node, strict=True)
            moved = (zip(own, moves, strict=True) for own in by_cause)
            yield np.prod(shares), [[posterior.ops.exp(e + z) for e, z in own] for own in moved]

    def steps(self, relative: list[list[Tensor]]) -> Iterator[tuple[float, list[Tensor]]]:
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
            return sum(length * sum(hazards) for length, hazards in self.steps(relative))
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
