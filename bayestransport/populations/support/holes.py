"""Empty places inside the trial: levels, combinations of levels, gaps and boxes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayestransport.arrays import Floats
from bayestransport.populations.numerics.weighted import moments
from bayestransport.populations.support.comparison import TRACE, Comparison, Group
from bayestransport.populations.support.regions import (
    CHUNK_ROWS,
    MISSING_IN_ARM,
    REMOTE,
    UNSEEN_LEVEL,
    Box,
    EmptyCells,
    Mask,
    cell_keys,
)

# Minus the log of the chance at which one empty place, of the very many searched, is believed.
_EVIDENCE = 25.0
_GLARING = 60.0
_FEW = 5
_BINS = 12
_MOST_BOXES = 24
_LEAST_GAIN = 0.005
_LARGEST_TABLE = 250_000


def absent_cells(both: Comparison, crossed: tuple[int, ...]) -> list[EmptyCells]:
    """Levels, and cells of the `crossed` columns, that the trial or one of its arms lacks."""
    tables: list[tuple[int, ...]] = [(column,) for column in both.factors]
    regions = []
    for columns in [*tables, crossed] if len(crossed) > 1 else tables:
        sizes = tuple(both.factors[column] for column in columns)
        keys, cell = np.unique(cell_keys(both.trial, columns, sizes), return_inverse=True)
        for group in both.groups:
            present = keys[np.bincount(cell, group.people) > TRACE]
            why = f"no one like this in {group.name}"
            if group is both.groups[0]:
                reason = UNSEEN_LEVEL if len(columns) == 1 else MISSING_IN_ARM
                regions.append(EmptyCells(reason, why, columns, sizes, present, invert=True))
                anywhere = present
            elif len(lacking := np.setdiff1d(anywhere, present)):
                regions.append(EmptyCells(MISSING_IN_ARM, why, columns, sizes, lacking))
    return regions


def empty_combinations(both: Comparison, shares: Floats) -> list[EmptyCells]:
    """Empty cells of two, three or all factors, unless sparseness alone would leave them empty."""
    tables: list[tuple[int, ...]] = list(itertools.combinations(both.factors, 2))
    if len(both.factors) <= 8:
        tables += itertools.combinations(both.factors, 3)
    if len(both.factors) > 3:
        tables.append(tuple(both.factors))
    counts = {columns: math.prod(both.factors[c] + 1 for c in columns) for columns in tables}
    tables = [columns for columns in tables if counts[columns] <= _LARGEST_TABLE]
    searched = sum(math.prod(both.factors[c] for c in columns) for columns in tables)
    evidence = math.log(max(searched, 1) * len(both.groups)) + 4
    telling = [both.telling_share(group, evidence) for group in both.groups]
    regions = []
    for columns in tables:
        sizes = tuple(both.factors[column] for column in columns)
        shape = [size + 1 for size in sizes]
        trial, target = (cell_keys(rows, columns, sizes) for rows in (both.trial, both.target))
        wanted = np.bincount(target, shares, counts[columns]).reshape(shape)
        for group, least in zip(both.groups, telling, strict=True):
            people = np.bincount(trial, group.people, counts[columns]).reshape(shape)
            # A table of shares has no sample size, but a small table needs none.
            if math.prod(sizes) * _FEW <= group.size:
                least = min(least, evidence / group.size)
            surprising = (_if_independent(people) >= evidence) | (wanted >= least)
            if len(keys := np.flatnonzero((people <= TRACE) & surprising)):
                why = f"no one in {group.name} has this combination"
                regions.append(EmptyCells(REMOTE, why, columns, sizes, keys))
    return regions


def _if_independent(people: Floats) -> Floats:
    expected = np.full(people.shape, people.sum())
    for axis in range(people.ndim):
        others = tuple(other for other in range(people.ndim) if other != axis)
        expected *= people.sum(axis=others, keepdims=True) / people.sum()
    return expected


def gaps(both: Comparison, shares: Floats) -> list[Box]:
    """Wide stretches of one column that hold much of the target and none of an arm."""
    boxes = []
    for group in both.groups:
        telling = both.telling_share(group, _EVIDENCE)
        if not (present := group.people > TRACE / 100).any():
            continue
        for column, order in both.orders.items():
            order = order[present[order]]
            values = both.trial[:, column][order]
            widths = np.diff(values)
            _, spread = moments(both.trial[:, column], group.people * present)
            if not widths.max(initial=0.0) > spread / 2:
                continue
            # The steps of a rounded or coded number are not gaps.
            step = np.quantile(widths[widths > 0], 0.5, method="lower")
            before = np.cumsum(group.people[order])
            for index in np.flatnonzero(widths > max(spread / 2, 2.5 * step)):
                bounds = _inside(values[None, index : index + 2])
                box = Box(REMOTE, f"no one like this in {group.name}", (column,), bounds)
                least = telling
                if min(before[index], group.size - before[index]) >= max(_FEW, group.size / 20):
                    least = min(telling, _EVIDENCE / 2 / group.size)
                if shares @ box.contains(both.target) >= least * both.lumps[column]:
                    boxes.append(box)
    return boxes


def _inside(bounds: Floats) -> Floats:
    """Draw bounds in by a rounding error, so that a participant's own value stays outside."""
    finite = np.where(np.isfinite(bounds), bounds, 0.0)
    return bounds + 1e-12 * np.abs(finite) * [1.0, -1.0]


@dataclass(frozen=True, eq=False)
class _Axis:
    """A column cut into bins, and the runs of bins (`spans`, by bins) that a box may take.

    `covered` is the trial's share in each run.
    """

    column: int
    numeric: bool
    trial: NDArray[np.uint8]
    target: NDArray[np.uint8]
    spans: Floats
    covered: Floats


def _axis(both: Comparison, column: int, shares: Floats) -> _Axis:
    whole = both.groups[0]
    trial, target = both.trial[:, column], both.target[:, column]
    if column in both.factors:
        size = both.factors[column] + 1
        bins = trial.astype(np.intp), np.minimum(target, size - 1).astype(np.intp)
        common = np.flatnonzero(np.bincount(bins[1], shares, size) >= 0.01)
        position = np.full(size, len(common))
        position[common] = np.arange(len(common))
        bins, spans = (position[bins[0]], position[bins[1]]), np.eye(len(common), len(common) + 1)
    else:
        cuts = both.pooled_quantiles(column, shares, np.arange(1, _BINS) / _BINS)
        cuts, repeats = np.unique(cuts, return_counts=True)
        # A value that many people share gets a bin to itself.
        cuts = np.union1d(cuts, np.nextafter(cuts[repeats > 1], -np.inf))
        bins = np.searchsorted(cuts, trial), np.searchsorted(cuts, target)
        first, last = np.triu_indices(len(cuts) + 1)
        every = np.arange(len(cuts) + 1)
        spans = ((every >= first[:, None]) & (every <= last[:, None])).astype(float)
    # A box is a joint finding only if the trial has people along each of its sides.
    people = spans @ np.bincount(bins[0], whole.people, spans.shape[1])
    kept = people >= _FEW
    small = bins[0].astype(np.uint8), bins[1].astype(np.uint8)
    return _Axis(column, column not in both.factors, *small, spans[kept], people[kept] / whole.size)


def _totals(one: _Axis, two: _Axis, weights: Floats, *, in_trial: bool, step: int = 1) -> Floats:
    """The weight in every box of two axes, of every `step`th row."""
    rows, columns = (one.trial, two.trial) if in_trial else (one.target, two.target)
    shape = one.spans.shape[1], two.spans.shape[1]
    cells = rows[::step].astype(np.intp) * shape[1] + columns[::step]
    table = np.bincount(cells, weights[::step], math.prod(shape)).reshape(shape)
    return np.asarray(one.spans @ table @ two.spans.T)


def _telling_boxes(both: Comparison, shares: Floats) -> Iterator[tuple[_Axis, _Axis, Group, Mask]]:
    """For each pair of axes and each group, the boxes that are not empty by accident."""
    axes = [_axis(both, column, shares) for column in range(len(both.covariates))]
    telling = [both.telling_share(group, _EVIDENCE) for group in both.groups]
    glaring = [both.telling_share(group, _GLARING) for group in both.groups]
    # A few of a large trial's rows fill most boxes, and then the rest need not be counted.
    steps = sorted({len(both.trial) // CHUNK_ROWS + 1, 1}, reverse=True)
    for one, two in itertools.combinations(axes, 2):
        if not (one.numeric or two.numeric):
            continue
        lump = max(both.lumps[one.column], both.lumps[two.column])
        wanted = _totals(one, two, shares, in_trial=False) / lump
        if_independent = np.outer(one.covered, two.covered) / lump
        for group, least, plenty in zip(both.groups, telling, glaring, strict=True):
            # A shifted target crowds corners that the trial left empty by chance. So the
            # trial's own margins must call for people there, or the target's share be glaring.
            expected = if_independent * group.size >= _EVIDENCE / 2
            empty = wanted >= np.where(expected, least, plenty)
            for step in steps:
                if empty.any():
                    empty &= _totals(one, two, group.people, in_trial=True, step=step) <= TRACE
            if empty.any():
                yield one, two, group, empty


def empty_boxes(both: Comparison, shares: Floats) -> list[Box]:
    """Boxes over two columns that hold much of the target and none of an arm, largest first."""
    if not both.orders or len(both.covariates) < 2 or shares.sum() < _LEAST_GAIN:
        return []
    found = list(_telling_boxes(both, shares))
    boxes: list[Box] = []
    while found and len(boxes) < _MOST_BOXES:
        gains = [_totals(a, b, shares, in_trial=False) * empty for a, b, _, empty in found]
        best = np.round([gain.max() for gain in gains], 9)
        if best.max() < _LEAST_GAIN:
            break
        one, two, group, _ = found[best.argmax()]
        gain = gains[best.argmax()].round(9)
        first, second = np.unravel_index(gain.argmax(), gain.shape)
        held = (one.spans[first, one.target] * two.spans[second, two.target] * shares) > 0
        boxes.append(_grown(both, (one, two), group, both.target[held]))
        shares = np.where(held | boxes[-1].contains(both.target), 0.0, shares)
        found = [entry for entry, most in zip(found, best, strict=True) if most >= _LEAST_GAIN]
    return boxes


def _grown(both: Comparison, axes: tuple[_Axis, _Axis], group: Group, held: Floats) -> Box:
    """The box around some target rows, widened until each side meets a participant."""
    columns = tuple(axis.column for axis in axes)
    trial = both.trial[:, columns][group.people > TRACE]
    tight = np.column_stack([held[:, columns].min(axis=0), held[:, columns].max(axis=0)])
    bounds = tight + np.array([-0.5, 0.5])
    beside = (trial >= tight[:, 0]) & (trial <= tight[:, 1])
    for index, axis in enumerate(axes):
        if axis.numeric:
            values = trial[beside[:, 1 - index], index]
            low = values[values < tight[index, 0]].max(initial=-np.inf)
            high = values[values > tight[index, 1]].min(initial=np.inf)
            bounds[index] = low, high
            beside[:, index] = (trial[:, index] > low) & (trial[:, index] < high)
    return Box(REMOTE, f"no one in {group.name} has this combination", columns, _inside(bounds))
