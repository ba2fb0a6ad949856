"""What `individual_effect` gives for a table: the effect among people like each row."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.analysis.subgroups.tabulating import interleaved, summarize_groups
from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.errors import require_choice
from bayestransport.core.threads import one_blas_thread
from bayestransport.effects.annotated import ShownAsTables, annotated, require_probability
from bayestransport.effects.estimand import INTERVALS, Estimand
from bayestransport.effects.groups import group_means
from bayestransport.effects.labelling import Dims, labelled_effects, labelled_means
from bayestransport.effects.profiles import AVERAGE
from bayestransport.effects.standardize import Scenario
from bayestransport.effects.subgroups import all_draws
from bayestransport.tables.labels import Label

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class IndividualEffects(ShownAsTables):
    """The methods are a `Result`'s, with a `row` for each label of the table's index."""

    _estimand: Estimand
    _index: pd.Index
    _intervals: dict[str, Scenario]
    _rows: Integers
    _supported: NDArray[np.bool]

    def effect(
        self,
        scale: str = "difference",
        *,
        uncertainty: str = "total",
        arm: Label | None = None,
        versus: Label | None = None,
    ) -> "xr.DataArray":
        """Draws of the effect, over `chain`, `draw` and `row`."""
        means, dims = self._draws(uncertainty)
        asked = scale, arm, versus
        return labelled_effects(self._estimand, means, asked, "target", uncertainty, dims)

    def mean_outcome(self, *, uncertainty: str = "total") -> "xr.DataArray":
        """Draws of the mean under each arm, over `chain`, `draw`, `row` and `arm`."""
        means, dims = self._draws(uncertainty)
        return labelled_means(self._estimand, means, "target", uncertainty, dims)

    @one_blas_thread()
    def summary(
        self,
        scale: str | None = None,
        *,
        arm: Label | None = None,
        versus: Label | None = None,
        probability: float = 0.95,
    ) -> pd.DataFrame:
        """Both intervals by `contrast`, `row` and `estimate`, and whether the row is covered."""
        require_probability(probability)
        estimand = self._estimand
        scale = estimand.scale(scale).name
        blocks = group_means(self._intervals, self._rows)
        tables = summarize_groups(blocks, estimand.estimates(scale, arm, versus), probability)
        about = pd.DataFrame({"is_supported": self._supported})
        rest = f" in {estimand.whole_population.name}, by row, {100 * probability:g}% intervals"
        table = interleaved(tables, about, {"row": self._index})
        return annotated(table, estimand.heading(scale, rest), [AVERAGE])

    def _draws(self, uncertainty: str) -> tuple[Floats, Dims]:
        require_choice("uncertainty", uncertainty, INTERVALS)
        means = all_draws(self._intervals[uncertainty], self._rows, len(self._index))
        return means, {"row": self._index.tolist()}

    def _tables(self) -> list[pd.DataFrame]:
        return [self.summary()]
