"""Quantities of a time to an event."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache

import numpy as np

from bayestransport.arrays import Floats, Ops, Tensor
from bayestransport.effects.lattice import Lattice
from bayestransport.effects.quantities import Posterior, Quantity
from bayestransport.errors import BayesTransportError
from bayestransport.families.links import normal_nodes
from bayestransport.model.description import Description
from bayestransport.model.predictor import Design
from bayestransport.model.priors import is_number
from bayestransport.stored import stored


@dataclass(frozen=True)
class UpToTime(Quantity):
    """A quantity of the survival curve up to one time."""

    time: float
    _: KW_ONLY
    extrapolate: bool = False

    def __post_init__(self) -> None:
        if not is_number(self.time) or self.time <= 0:
            raise BayesTransportError(
                f"time={self.time!r} must be a number above 0, in the outcome's own units."
            )

    @abstractmethod
    def given_hazard(self, ops: Ops, relative: Tensor, hazard: Tensor, spent: Floats) -> Tensor:
        """The quantity, from each point's relative hazard and the baseline hazard by interval."""

    def values(self, posterior: Posterior, eta: Tensor, arm: int) -> Tensor:
        return self.from_hazard(posterior, eta, posterior.ops.exp(log_hazard(posterior, arm)))

    def from_hazard(self, posterior: Posterior, eta: Tensor, hazard: Tensor) -> Tensor:
        """`values`, given the arm's baseline hazard by interval."""
        ops, timeline, sd = posterior.ops, posterior.description.timeline, posterior.cluster_sd
        assert timeline is not None
        spent = timeline.spent(self.time)
        if sd is None:
            return self.given_hazard(ops, ops.exp(eta), hazard, spent)
        return sum(
            w * self.given_hazard(ops, ops.exp(eta + z * sd), hazard, spent)
            for z, w in normal_nodes(sd)
        )

    def check(self, description: Description) -> tuple[str, ...]:
        if description.timeline is None:
            raise BayesTransportError(
                f"quantity={type(self).__name__} needs a time to an event, and this outcome is "
                f"{description.family_name}. Give the Trial event=, or leave quantity= out."
            )
        arm = int(description.timeline.follow_up.argmin())
        if self.time <= (end := description.timeline.follow_up[arm]):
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

    def given_hazard(self, ops: Ops, relative: Tensor, hazard: Tensor, spent: Floats) -> Tensor:
        cumulative = (hazard * spent).sum(axis=-1, keepdims=True)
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
        lattice = Lattice.under(eta) if isinstance(eta, np.ndarray) else None
        if lattice is None:
            return super().values(posterior, eta, arm)
        return lattice.interpolate(super().values(posterior, lattice.nodes, arm))

    def given_hazard(self, ops: Ops, relative: Tensor, hazard: Tensor, spent: Floats) -> Tensor:
        # An interval adds its drop in survival over its hazard. Summed by parts, that is one
        # exponential for each interval's end.
        reached = int(np.count_nonzero(spent))
        hazard = hazard[..., :reached]
        cumulative = (hazard * spent[:reached]) @ np.triu(np.ones((reached, reached)))
        factors = (1 / hazard) @ (np.eye(reached, k=-1) - np.eye(reached))
        ends = (
            factors[..., j : j + 1] * ops.expm1(relative * -cumulative[..., j : j + 1])
            for j in range(reached)
        )
        return sum(ends) / relative

    def bounds(self, description: Description) -> tuple[float, float]:
        return 0.0, float(self.time)


def survival_at(posterior: Posterior, eta: Floats, arm: int, times: Floats) -> Iterator[Floats]:
    """`SurvivalAt` each of many times."""
    hazard = np.exp(log_hazard(posterior, arm))
    for time in times:
        yield SurvivalAt(time).from_hazard(posterior, eta, hazard) if time else np.ones_like(eta)


def log_hazard(posterior: Posterior, arm: int) -> Tensor:
    """One arm's baseline, with intervals on the last axis."""
    return _hazard_design(posterior.description, arm, posterior.study).predict(
        posterior.coefficients
    )


@lru_cache(maxsize=16)  # it takes longer to build than to apply to a chunk of draws
def _hazard_design(description: Description, arm: int, study: int | None) -> Design:
    assert description.timeline is not None
    studies = None if study is None else np.array([study])
    return description.timeline.design(description.predictor, np.array([arm]), studies)
