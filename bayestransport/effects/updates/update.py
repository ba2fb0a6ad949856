"""The seam for what is known of the target beside its covariates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.effects.standardize import Scenario
from bayestransport.effects.updates.delta import Component
from bayestransport.regression.description import Description
from bayestransport.regression.diagram.sharing import Row


@dataclass(frozen=True, eq=False)
class Intervals:
    """The scenario behind each interval, over the points `inside`, as far as updates have got.

    `check` sets outcomes that were seen in the target beside their prediction.
    """

    total: Scenario
    statistical: Scenario
    inside: NDArray[np.bool]
    warnings: tuple[str, ...] = ()
    check: pd.DataFrame | None = None

    @property
    def scenarios(self) -> dict[str, Scenario]:
        return {"total": self.total, "statistical": self.statistical}


class Update(ABC):
    """One step from the trial's model to the target's answer, with all that is said of it."""

    # Whether each draw is still the fit's own afterwards.
    keeps_draws: ClassVar[bool] = True
    # What it adds to the trial's data, among the sources of uncertainty, and notes on that table.
    data: ClassVar[tuple[str, ...]] = ()
    variance_notes: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def apply(self, intervals: Intervals) -> Intervals: ...

    def require_suits(self, description: Description) -> None:
        """Refuse a model that it does not suit, before any work."""
        return

    def require_repeatable(self) -> None:
        """Refuse if it was loaded from a file that lacks what it needs."""
        return

    def notes(self, description: Description) -> list[str]:
        """What a summary must say of it."""
        return []

    def sharing(
        self, rows: dict[str, Row], description: Description, delta: Sequence[Component]
    ) -> dict[str, Row]:
        """The rows of the table of what is shared that it changes."""
        return {}

    def remedy(self, description: Description) -> str | None:
        """For an impossible mean, if this is its likely cause."""
        return None


@dataclass(frozen=True, eq=False)
class AddDelta(Update):
    """Components that are drawn afresh. The statistical interval takes only those marked for it."""

    components: Sequence[Component]

    def apply(self, intervals: Intervals) -> Intervals:
        total = intervals.total.with_components(self.components)
        shared = tuple(drawn for drawn in total.delta if drawn.component.statistical)
        return replace(intervals, total=total, statistical=replace(total, delta=shared))
