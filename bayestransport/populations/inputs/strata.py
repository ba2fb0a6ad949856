"""A survey's strata and clusters, read from its rows."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.populations.inputs.survey import Replication, plan_replication
from bayestransport.populations.patterns import row_keys, sparse_totals
from bayestransport.tables.columns import describe_cell, numbers

type Lonely = Literal["center", "certainty"]


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """Strata and clusters. Without clusters every row is its own.

    `labels` lists the clusters, or the strata where there are none. `unit` maps the clusters,
    numbered stratum by stratum, to the units of `replication`.
    """

    columns: tuple[str, ...]
    labels: pd.MultiIndex
    sizes: Integers
    clustered: bool
    replication: Replication
    unit: NDArray[np.int16]
    description: str

    def start(self) -> Integers:
        """The count of each stratum's rows so far, for a new pass."""
        return np.zeros(len(self.sizes), dtype=np.int64)

    def units(
        self, own: pd.DataFrame, weight: Floats, frame: pd.DataFrame, used: Integers
    ) -> object:
        """Weights by row and unit. `own` holds the rows' `columns`, and `frame` the model's."""
        slot = group = self.labels.get_indexer(_labels(own, self.columns)).astype(np.int64)
        if not self.clustered:
            # Number each stratum's rows by their contents, so that their order plays no part.
            order = np.lexsort((weight, row_keys(frame), group))
            counts = np.bincount(group, minlength=len(self.sizes))
            offsets = np.cumsum(self.sizes) - self.sizes + used - (np.cumsum(counts) - counts)
            slot = np.empty_like(order)
            slot[order] = np.arange(len(order)) + offsets[group[order]]
            used += counts
        rows = len(frame)
        return sparse_totals(weight, np.arange(rows), self.unit[slot], rows, self.replication.units)


class StrataTally:
    """What one pass over the strata, clusters and population sizes finds."""

    def __init__(self, grouping: dict[str, str], fpc: str | float | None) -> None:
        if "strata" in grouping and grouping.get("cluster") == grouping["strata"]:
            raise BayesTransportError(
                f"strata and cluster are both {grouping['strata']!r}. Give cluster= if those "
                "groups were sampled, or strata= if people were sampled within every one of them."
            )
        self.grouping, self.fpc = grouping, fpc
        self.columns = (*grouping.values(), *([fpc] if isinstance(fpc, str) else []))
        self.groups: pd.DataFrame | None = None

    def add(self, frame: pd.DataFrame, weight: Floats) -> None:
        for argument, name in self.grouping.items():
            if blanks := int(frame[name].isna().sum()):
                raise BayesTransportError(
                    f"{argument}={name!r} is blank in {blanks:,} rows. Every row needs one, inside "
                    "the subset or not. Fill them in, or remove rows that were not sampled."
                )
        labels = _labels(frame, tuple(self.grouping.values()))
        fpc = self._fpc(frame)
        counts = pd.DataFrame({"rows": 1, "weight": weight, "low": fpc, "high": fpc}, index=labels)
        counts = pd.concat([self.groups, counts]) if self.groups is not None else counts
        self.groups = counts.groupby(level=list(range(labels.nlevels))).agg(
            {"rows": "sum", "weight": "sum", "low": "min", "high": "max"}
        )
        self.groups.index = pd.MultiIndex.from_frame(self.groups.index.to_frame())

    def _fpc(self, frame: pd.DataFrame) -> Floats | float:
        rule = "Give a stratum's sampling units in the population, or the fraction sampled."
        if not isinstance(self.fpc, str):
            if not isinstance(self.fpc, int | float | np.number | None) or not (self.fpc or 0) >= 0:
                raise BayesTransportError(f"fpc={self.fpc!r} is not a column or a number. {rule}")
            return float(self.fpc or 0)
        values = numbers(frame[self.fpc], argument="fpc")
        if not (values >= 0).all():
            cell = describe_cell(frame[self.fpc], int(np.argmin(values >= 0)))
            raise BayesTransportError(f"fpc: {cell}. {rule}")
        return values

    def design(self, lonely: Lonely) -> tuple[SurveyDesign, list[str]]:
        """The design, and a warning of strata with one sampling unit."""
        groups, clustered = self.groups, "cluster" in self.grouping
        assert groups is not None
        if clustered and np.count_nonzero(groups["weight"]) == 1:
            raise BayesTransportError(
                f"cluster={self.grouping['cluster']!r} puts the whole target in one cluster, which "
                "says nothing of how clusters vary. Leave it out to describe that one cluster."
            )
        stratified = "strata" in self.grouping
        strata = groups.groupby(
            groups.index.get_level_values(0) if stratified else np.zeros(len(groups))
        )
        sizes = (strata.size() if clustered else strata["rows"].sum()).to_numpy(dtype=np.int64)
        unsampled = 1 - self._fractions(strata["low"].min(), strata["high"].max(), sizes)
        alone = (sizes == 1) & (unsampled > 0)
        if lonely == "certainty":
            unsampled[alone] = 0
        shares = strata["weight"].sum().to_numpy() / groups["weight"].sum()
        unit = "cluster" if clustered else "row"
        within = f" in {len(sizes):,} strata" if stratified else ""
        corrected = "" if self.fpc is None else ", with a finite population correction"
        design = SurveyDesign(
            tuple(self.grouping.values()),
            groups.index,
            sizes,
            clustered,
            *plan_replication(sizes, unsampled, shares),
            f"Shares vary by the Rao-Wu bootstrap over {sizes.sum():,} {unit}s{within}{corrected}.",
        )
        found = f"{alone.sum():,} of {len(sizes):,} strata hold a single {unit}."
        if not alone.any():
            return design, []
        if lonely == "certainty":
            note = f"{design.description} {found} These are taken as certain, and add no variance."
            return replace(design, description=note), []
        return design, [
            f"{found} Each is measured against the overall mean, which tends to overstate the "
            "shares' uncertainty. If they were sure to be sampled, give lonely='certainty'."
        ]

    def _fractions(self, low: pd.Series, high: pd.Series, sizes: Integers) -> Floats:
        """Each stratum's sampling fraction."""
        if (low != high).any():
            raise BayesTransportError(
                f"fpc={self.fpc!r} varies within a stratum ({low[low != high].iloc[0]:g} to "
                f"{high[low != high].iloc[0]:g}). Give one value for each stratum, with strata=."
            )
        values = high.to_numpy(dtype=float)
        if values.max() <= 1:
            return np.asarray(values)
        if not isinstance(self.fpc, str) and len(sizes) > 1:
            raise BayesTransportError(
                f"fpc={self.fpc!r} is one population size for {len(sizes):,} strata. Name a column "
                "that holds each stratum's."
            )
        if (short := values < sizes).any():
            where = (
                f" in stratum {listing(high.index[short].tolist(), 1)}" if len(sizes) > 1 else ""
            )
            raise BayesTransportError(
                f"fpc={self.fpc!r} is {values[short][0]:g}{where}, but {sizes[short][0]:,} units "
                "were sampled. Give population sizes throughout, or fractions throughout."
            )
        return np.asarray(sizes / values)


def _labels(frame: pd.DataFrame, columns: tuple[str, ...]) -> pd.MultiIndex:
    parts = [frame[name] for name in columns] or [pd.Series(0, frame.index)]
    return pd.MultiIndex.from_arrays(
        [part if pd.api.types.is_numeric_dtype(part) else part.astype(str) for part in parts]
    )
