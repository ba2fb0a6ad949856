"""Quantities of a time to an event."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache

import numpy as np

from bayestransport.core.arrays import Floats, Integers, Ops, Tensor
from bayestransport.core.design import Design
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.stored import stored
from bayestransport.effects.quantities.base import Posterior, Quantity
from bayestransport.effects.quantities.interpolation import Lattice
from bayestransport.outcomes.links import normal_nodes
from bayestransport.outcomes.survival.hazard import Timeline
from bayestransport.outcomes.survival.outcome import Survival
from bayestransport.regression.ability import require_regression
from bayestransport.regression.description import Description
from bayestransport.regression.priors.stated import is_number


def timeline_of(description: Description) -> Timeline:
    """The intervals of a model that `UpToTime.check` has passed."""
    assert isinstance(description.response, Survival)
    return description.response.timeline


@dataclass(frozen=True, eq=False)
class Hazard:
    """One arm's baseline: `rates` ends in studies by intervals, and `study` picks each point's."""

    rates: Tensor
    study: Integers

    @classmethod
    def of(cls, posterior: Posterior, arm: int) -> "Hazard":
        description, study = posterior.description, posterior.study
        if isinstance(study, np.ndarray):
            # The average study comes last, where a position of -1 finds it.
            studies, own = (*range(len(description.studies)), -1), study
        else:
            studies, own = () if study is None else (study,), np.zeros(1, dtype=np.int64)
        logs = _design(description, arm, studies).predict(posterior.coefficients)
        layout = max(len(studies), 1), len(timeline_of(description).starts)
        return cls(posterior.ops.exp(logs)[..., np.arange(np.prod(layout)).reshape(layout)], own)


@lru_cache(maxsize=16)  # it takes longer to build than to apply to a chunk of draws
def _design(description: Description, arm: int, studies: tuple[int, ...]) -> Design:
    arms = np.full(max(len(studies), 1), arm)
    return timeline_of(description).design(
        require_regression(description, "A survival curve"),
        arms,
        np.array(studies) if studies else None,
    )


@dataclass(frozen=True)
class UpToTime(Quantity):
    """A quantity of the survival curve up to one time."""

    time: float
    _: KW_ONLY
    extrapolate: bool = False

    rises = False

    def __post_init__(self) -> None:
        if not is_number(self.time) or self.time <= 0:
            raise BayesTransportError(
                f"time={self.time!r} must be a number above 0, in the outcome's own units."
            )

    @abstractmethod
    def given_hazard(self, ops: Ops, relative: Tensor, hazard: Hazard, spent: Floats) -> Tensor:
        """The quantity, from each point's relative hazard and the baseline hazard."""

    def values(self, posterior: Posterior, eta: Tensor, arm: int) -> Tensor:
        return self.from_hazard(posterior, eta, Hazard.of(posterior, arm))

    def from_hazard(self, posterior: Posterior, eta: Tensor, hazard: Hazard) -> Tensor:
        """`values`, given the arm's baseline hazard."""
        ops, timeline, sd = posterior.ops, timeline_of(posterior.description), posterior.cluster_sd
        spent = timeline.spent(self.time)
        if sd is None:
            return self.given_hazard(ops, ops.exp(eta), hazard, spent)
        return sum(
            w * self.given_hazard(ops, ops.exp(eta + z * sd), hazard, spent)
            for z, w in normal_nodes(sd)
        )

    def check(self, description: Description) -> tuple[str, ...]:
        if not isinstance(description.response, Survival):
            raise BayesTransportError(
                f"quantity={type(self).__name__} needs a time to an event, and this outcome is "
                f"{description.family_name}. Give the Trial event=, or leave quantity= out."
            )
        arm = int(timeline_of(description).follow_up.argmin())
        if self.time <= (end := timeline_of(description).follow_up[arm]):
            return ()
        found = (
            f"time={self.time:g} is past the end of follow-up ({end:g}"
            + f" in arm {description.arms[arm]!r}" * (len(description.arms) > 1)
            + ")."
        )
        if not self.extrapolate:
            raise BayesTransportError(
                f"{found} Choose an earlier time, or give extrapolate=True to hold the last hazard "
                "constant."
            )
        return (
            f"{found} The last hazard is held constant from there, and neither interval allows for "
            "its changing.",
        )


@stored("survival_at")
@dataclass(frozen=True)
class SurvivalAt(UpToTime):
    """The chance of being free of the event at `time`.

    A time past follow-up is refused unless `extrapolate` is set, which holds the last hazard
    constant.
    """

    def label(self, description: Description) -> str:
        return f"survival at {description.outcome} = {self.time:g}"

    def given_hazard(self, ops: Ops, relative: Tensor, hazard: Hazard, spent: Floats) -> Tensor:
        cumulative = (hazard.rates * spent).sum(axis=-1)[..., hazard.study]
        return ops.exp(-relative * cumulative) + 1e-300  # so that it has a log

    def bounds(self, description: Description) -> tuple[float, float]:
        return 0.0, 1.0


@stored("restricted_mean")
@dataclass(frozen=True)
class RestrictedMean(UpToTime):
    """The mean time free of the event, counted up to `time`.

    `extrapolate` is as for `SurvivalAt`.
    """

    def label(self, description: Description) -> str:
        return f"restricted mean {description.outcome} up to {self.time:g}"

    def values(self, posterior: Posterior, eta: Tensor, arm: int) -> Tensor:
        lattice = lattice_for(posterior, eta)
        if lattice is None:
            return super().values(posterior, eta, arm)
        return lattice.interpolate(super().values(posterior, lattice.nodes, arm))

    def given_hazard(self, ops: Ops, relative: Tensor, hazard: Hazard, spent: Floats) -> Tensor:
        # An interval adds its drop in survival over its hazard. Summed by parts, that is one
        # exponential for each interval's end.
        reached = int(np.count_nonzero(spent))
        rates, own = hazard.rates[..., :reached], hazard.study
        cumulative = (rates * spent[:reached]) @ np.triu(np.ones((reached, reached)))
        factors = (1 / rates) @ (np.eye(reached, k=-1) - np.eye(reached))
        ends = (
            factors[..., own, j] * ops.expm1(relative * -cumulative[..., own, j])
            for j in range(reached)
        )
        return sum(ends) / relative

    def bounds(self, description: Description) -> tuple[float, float]:
        # Bounds of exactly 0 and 1 mark a probability, which a mean time up to 1 is not.
        return 0.0, float(np.nextafter(self.time, np.inf))


def survival_at(posterior: Posterior, eta: Floats, arm: int, times: Floats) -> Iterator[Floats]:
    """`SurvivalAt` each of many times."""
    hazard = Hazard.of(posterior, arm)
    for time in times:
        yield SurvivalAt(time).from_hazard(posterior, eta, hazard) if time else np.ones_like(eta)


def lattice_for(posterior: Posterior, eta: Tensor) -> Lattice | None:
    """A lattice serves points that are numbers and share one baseline hazard."""
    is_served = isinstance(eta, np.ndarray) and not isinstance(posterior.study, np.ndarray)
    return Lattice.under(eta) if is_served else None
