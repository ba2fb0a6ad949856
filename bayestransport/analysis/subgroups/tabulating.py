"""One table from the draws of many groups or rows, summarized a few at a time."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from bayestransport.analysis.sensitivity.delta_response import quantiles
from bayestransport.core.arrays import Floats, Integers
from bayestransport.effects.arm_means import Estimate

# By contrast and kind of estimate: a row for each group that has one, under its position.
type Tables = dict[str, dict[str, pd.DataFrame]]


def summarize_groups(
    blocks: Iterable[tuple[Integers, Mapping[str, Floats]]],
    estimates: Mapping[str, Estimate],
    probability: float,
) -> Tables:
    parts: dict[str, dict[str, list[pd.DataFrame]]] = {contrast: {} for contrast in estimates}
    for positions, by_interval in blocks:
        for interval, means in by_interval.items():
            for contrast, estimate in estimates.items():
                effects = np.ascontiguousarray(estimate(means).T)
                lower, median, upper = quantiles(effects, probability)
                columns = {"median": median} if estimate.scale.is_ratio else {}
                columns |= {"mean": effects.mean(axis=1), "sd": effects.std(axis=1, ddof=1)}
                table = pd.DataFrame(columns | {"lower": lower, "upper": upper}, positions)
                parts[contrast].setdefault(interval, []).append(table)
    return {
        contrast: {interval: pd.concat(own) for interval, own in found.items()}
        for contrast, found in parts.items()
    }


def interleaved(
    tables: Tables, about: pd.DataFrame, labels: Mapping[str, pd.Index]
) -> pd.DataFrame:
    """Rows by contrast, a group's `labels` and estimate, after the columns `about` each group."""
    parts = {}
    for contrast, kinds in tables.items():
        joined = pd.concat({kind: about.join(table) for kind, table in kinds.items()})
        parts[contrast] = joined.iloc[np.argsort(joined.index.get_level_values(1), kind="stable")]
    table = pd.concat(parts)
    contrasts, estimates, positions = (table.index.get_level_values(k) for k in range(3))
    levels = [contrasts, *(own[positions] for own in labels.values()), estimates]
    columns = [f"{name} (column)" if name in ("contrast", "estimate") else name for name in labels]
    names = ["contrast", *columns, "estimate"]
    return table.set_axis(pd.MultiIndex.from_arrays(levels, names=names))
