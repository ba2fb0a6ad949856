"""What is averaged over a population. The default is the outcome's mean."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from bayestransport.core.arrays import NUMPY, Floats, Ops, Tensor
from bayestransport.outcomes.links import Link
from bayestransport.outcomes.outcome import Outcome
from bayestransport.regression.ability import require_regression
from bayestransport.regression.description import Description
from bayestransport.regression.fitting import Fit
from bayestransport.regression.outcome_model import StudyIndex
from bayestransport.regression.posterior.draws import Draws
from bayestransport.regression.structure.predictor import Predictor
from bayestransport.tables.participants import Participants

type Corrector = Callable[[list[Floats], slice, Floats | None], list[Floats]]


@dataclass(frozen=True, eq=False)
class Posterior:
    """Some draws, or PyMC's variables. Every array ends in an axis of coefficients, arms or one.

    `kept` is as for `Given`.
    """

    ops: Ops
    description: Description
    coefficients: Tensor
    parameters: Mapping[str, Tensor]
    study: StudyIndex = None
    kept: Mapping[int, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, description: Description, draws: Draws, study: StudyIndex = None) -> "Posterior":
        return cls(NUMPY, description, draws.coefficients, draws.parameters, study)

    @property
    def link(self) -> Link:
        return self.description.link

    @property
    def layout(self) -> Predictor:
        return require_regression(self.description, "This outcome")

    def sd_of(self, block: str) -> Tensor | None:
        """The SD of a new member of a block, if the model has it."""
        return self.description.outcome_model.sd_of(block, self)

    @property
    def cluster_sd(self) -> Tensor | None:
        return self.sd_of("cluster_effect")

    def along(self, part: str = "") -> Tensor:
        """What puts a shift on one linear predictor. Several lie on a first axis of their own."""
        return self.description.outcome_model.along(part, self)

    def nuisances(self, arm: int) -> dict[str, Tensor]:
        """The family's parameters in one arm."""
        own = {
            p.name: slice(arm, arm + 1) if p.by_arm else slice(1)
            for p in self.description.nuisances
        }
        return {name: self.parameters[name][..., span] for name, span in own.items()}


class Quantity(ABC):
    """A function of one person's outcome distribution."""

    # Whether it rises with the first linear predictor. Survival counts those without an event.
    rises: ClassVar[bool] = True
    # Whether less of it is better where more of the outcome is, as incidence is against time.
    opposes_outcome: ClassVar[bool] = False
    # Whether it calls a user's function, which may change and which PyMC cannot sample.
    runs_code: ClassVar[bool] = False
    # Whether it is the outcome's own mean, whose link and variance are known.
    is_mean: ClassVar[bool] = False

    @abstractmethod
    def label(self, description: Description) -> str:
        """What it is, in a few words."""

    def named_label(self, description: Description, name: str | None, unit: str | None) -> str:
        """The same, with a reader's name and unit for the outcome where they were given."""
        return self.label(replace(description, outcome=name) if name else description)

    @abstractmethod
    def values(self, posterior: Posterior, eta: Tensor, arm: int) -> Tensor:
        """The quantity at linear predictors whose last axis is points, averaged over clusters."""

    def of_arm(
        self, posterior: Posterior, points: pd.DataFrame, etas: Sequence[Tensor], arm: int
    ) -> Tensor:
        """The same, for a quantity that also reads the points or the control's linear predictor."""
        return self.values(posterior, etas[arm], arm)

    @abstractmethod
    def bounds(self, description: Description) -> tuple[float, float]:
        """Its least and greatest possible values."""

    @abstractmethod
    def check(self, description: Description) -> tuple[str, ...]:
        """Refuse a model that cannot give it, and return any warnings."""

    def is_dear(self, description: Description) -> bool:
        """Whether each point costs so many means that a middling target is worth compressing."""
        return False

    def method(self, description: Description) -> Iterator[str]:
        """What a methods paragraph must say of how it was found."""
        yield from ()

    def behind(self, scale: str, description: Description) -> "Quantity":
        """What a pilot's estimate on `scale` is a contrast of."""
        return Mean()

    def counts_people(self, description: Description) -> bool:
        """Whether it is a share of people, as a score between 0 and 1 is not."""
        return False

    def sd(self, description: Description) -> float | None:
        """The SD between people in which a standardized difference is measured, if it has one."""
        return None

    @property
    def is_in_rows(self) -> bool:
        """Whether people's own rows show it, with no model."""
        return False

    def observed(self, people: Participants, response: Outcome) -> Floats:
        """If they do: for each row, a number whose mean (per unit of exposure) is the quantity."""
        return people.outcome / people.exposure

    @property
    def observable(self) -> "Quantity":
        """What a `Baseline` observes when this is transported."""
        return self

    @property
    def has_direction(self) -> bool:
        """Whether it always moves with the outcome, or always against it."""
        return self.observable is self

    def fitted(self, fit: Fit, seed: int) -> "Quantity":
        """This quantity with whatever it must learn from the fit's own rows."""
        return self

    def corrector(self, points: pd.DataFrame) -> Corrector | None:
        """What turns the arms' values at these points, for some draws, into final ones."""
        return None


@dataclass(frozen=True)
class Mean(Quantity):
    """The outcome's mean: a risk for a 0/1 outcome, and a rate for a count with exposure."""

    is_mean = True

    def label(self, description: Description) -> str:
        has_exposure = description.exposure is not None
        return description.response.mean_label(description.outcome, has_exposure=has_exposure)

    def values(self, posterior: Posterior, eta: Tensor, arm: int) -> Tensor:
        return posterior.description.response.mean(posterior, eta, arm)

    def bounds(self, description: Description) -> tuple[float, float]:
        return description.response.mean_range

    @property
    def is_in_rows(self) -> bool:
        return True

    def counts_people(self, description: Description) -> bool:
        return description.response.is_binary

    def sd(self, description: Description) -> float | None:
        if description.exposure is not None:
            return None
        has_rows = bool(np.all(description.study_has_rows))
        return description.response.score_sd(description.prior_scale.within_sd, has_rows=has_rows)

    def check(self, description: Description) -> tuple[str, ...]:
        description.response.require_mean()
        return ()
