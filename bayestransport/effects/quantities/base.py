"""What is averaged over a population. The default is the outcome's mean."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pandas as pd

from bayestransport.core.arrays import Floats, Integers, Ops, Tensor
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.stored import stored
from bayestransport.regression.description import Description
from bayestransport.regression.fitting import Fit
from bayestransport.regression.structure.predictor import Block

type Corrector = Callable[[list[Floats], slice, Floats | None], list[Floats]]


@dataclass(frozen=True, eq=False)
class Posterior:
    """Some draws, or PyMC's variables. Every array ends in an axis of coefficients, arms or one."""

    ops: Ops
    description: Description
    coefficients: Tensor
    parameters: Mapping[str, Tensor]
    study: int | Integers | None = None  # or one for each point

    def block_sd(self, block: Block) -> Tensor:
        """The SD of a new member of a block."""
        return block.sd if block.scale is None else block.sd * self.parameters[block.scale]

    @property
    def cluster_sd(self) -> Tensor | None:
        block = next(self.description.predictor.of_kind("cluster_effect"), None)
        return None if block is None else self.block_sd(block)

    def nuisances(self, arm: int) -> dict[str, Tensor]:
        """The family's parameters in one arm."""
        own = {
            p.name: slice(arm, arm + 1) if p.by_arm else slice(1)
            for p in self.description.nuisances
        }
        return {name: self.parameters[name][..., span] for name, span in own.items()}


class Quantity(ABC):
    """A function of one person's outcome distribution."""

    @abstractmethod
    def label(self, description: Description) -> str:
        """What it is, in a few words."""

    @abstractmethod
    def values(self, posterior: Posterior, eta: Tensor, arm: int) -> Tensor:
        """The quantity at linear predictors whose last axis is points, averaged over clusters."""

    @abstractmethod
    def bounds(self, description: Description) -> tuple[float, float]:
        """Its least and greatest possible values."""

    @abstractmethod
    def check(self, description: Description) -> tuple[str, ...]:
        """Refuse a model that cannot give it, and return any warnings."""

    @property
    def observable(self) -> "Quantity":
        """What a `Baseline` observes when this is transported."""
        return self

    def fitted(self, fit: Fit, seed: int) -> "Quantity":
        """This quantity with whatever it must learn from the fit's own rows."""
        return self

    def corrector(self, points: pd.DataFrame) -> Corrector | None:
        """What turns the arms' values at these points, for some draws, into final ones."""
        return None


@stored("mean")
@dataclass(frozen=True)
class Mean(Quantity):
    """The outcome's mean: a risk for a 0/1 outcome, and a rate for a count with exposure."""

    def label(self, description: Description) -> str:
        if description.exposure is not None or description.only_scale in (
            "rate_ratio",
            "hazard_ratio",
        ):
            return f"rate of {description.outcome}"
        is_risk = description.family_name == "binomial"
        return f"risk of {description.outcome}" if is_risk else f"mean {description.outcome}"

    def values(self, posterior: Posterior, eta: Tensor, arm: int) -> Tensor:
        link, sd = posterior.description.link, posterior.cluster_sd
        return (
            link.inverse(posterior.ops, eta)
            if sd is None
            else link.averaged(posterior.ops, eta, sd)
        )

    def bounds(self, description: Description) -> tuple[float, float]:
        return description.family.mean_range

    def check(self, description: Description) -> tuple[str, ...]:
        if description.family_name == "survival":
            raise BayesTransportError(
                "A mean survival time is not known past the end of follow-up. "
                "Give quantity=SurvivalAt(t) or quantity=RestrictedMean(t)."
            )
        return ()
