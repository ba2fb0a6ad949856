"""Boxes over two columns that the trial leaves empty, though it has people along each side."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats
from bayestransport.core.numerics.weighted import moments
from bayestransport.populations.support.comparison import TRACE, Comparison
from bayestransport.populations.support.holes import EVIDENCE, FEW, LEAST_WIDTH, drawn_in
from bayestransport.populations.support.informants import Group
from bayestransport.populations.support.regions import (
    CHUNK_ROWS,
    REMOTE,
    Box,
    Mask,
)

_GLARING = 60.0
_BINS = 12
_MOST_BOXES = 24
_LEAST_GAIN = 0.005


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


@dataclass(frozen=True, eq=False)
class _Candidates:
    """Of the boxes over two axes: those `empty` of a group, and those where it is `expected`."""

    axes: tuple[_Axis, _Axis]
    group: Group
    empty: Mask
    expected: Mask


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
    kept = people >= FEW
    small = bins[0].astype(np.uint8), bins[1].astype(np.uint8)
    return _Axis(column, column not in both.factors, *small, spans[kept], people[kept] / whole.size)


def _totals(one: _Axis, two: _Axis, weights: Floats, *, in_trial: bool, step: int = 1) -> Floats:
    """The weight in every box of two axes, of every `step`th row."""
    rows, columns = (one.trial, two.trial) if in_trial else (one.target, two.target)
    shape = one.spans.shape[1], two.spans.shape[1]
    cells = rows[::step].astype(np.intp) * shape[1] + columns[::step]
    table = np.bincount(cells, weights[::step], math.prod(shape)).reshape(shape)
    return np.asarray(one.spans @ table @ two.spans.T)


def _telling_boxes(both: Comparison, shares: Floats) -> Iterator[_Candidates]:
    """For each pair of axes and each group, the boxes that are not empty by accident."""
    axes = [_axis(both, column, shares) for column in range(len(both.covariates))]
    telling = [both.telling_share(group, EVIDENCE) for group in both.groups]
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
            expected = if_independent * group.size >= EVIDENCE / 2
            empty = wanted >= np.where(expected, least, plenty)
            for step in steps:
                if empty.any():
                    empty &= _totals(one, two, group.people, in_trial=True, step=step) <= TRACE
            if empty.any():
                yield _Candidates((one, two), group, empty, expected)


def empty_boxes(both: Comparison, shares: Floats) -> list[Box]:
    """Boxes over two columns that hold much of the target and none of an arm, largest first."""
    if not both.orders or len(both.covariates) < 2 or shares.sum() < _LEAST_GAIN:
        return []
    found = list(_telling_boxes(both, shares))
    boxes: list[Box] = []
    while len(boxes) < _MOST_BOXES and (largest := _largest(both, found, shares)):
        own, held = largest
        boxes.append(_grown(both, own.axes, own.group, both.target[held]))
        shares = np.where(held | boxes[-1].contains(both.target), 0.0, shares)
    return boxes


def _largest(
    both: Comparison, found: list[_Candidates], shares: Floats
) -> tuple[_Candidates, Mask] | None:
    """The real hole that holds most of the target, and its rows. Narrow ones are struck off."""
    gains = [(_totals(*own.axes, shares, in_trial=False) * own.empty).round(9) for own in found]
    best = np.array([gain.max() for gain in gains])
    while best.max(initial=0.0) >= _LEAST_GAIN:
        index = int(best.argmax())
        own, gain = found[index], gains[index]
        box = np.unravel_index(gain.argmax(), gain.shape)
        sides = [(axis, axis.spans[span]) for axis, span in zip(own.axes, box, strict=True)]
        held = np.all([shares > 0, *(span[axis.target] > 0 for axis, span in sides)], axis=0)
        if own.expected[box] or _is_wide(both, own, both.target[held]):
            return own, held
        touching = np.outer(*(axis.spans @ span for axis, span in sides)) > 0
        own.empty[touching], gain[touching] = False, 0.0
        best[index] = gain.max()
    return None


def _is_wide(both: Comparison, own: _Candidates, held: Floats) -> bool:
    """Whether these target rows lie in an empty box with no narrow side.

    A tight enough target always finds room between the trial's people.
    """
    sides = []
    for axis in own.axes:
        trial, values = both.trial[:, axis.column], held[:, axis.column]
        low, high = values.min(), values.max()
        least = LEAST_WIDTH * moments(trial, both.groups[0].people)[1] * axis.numeric
        spare = max(least - (high - low), 0.0)
        pads = np.unique(np.linspace(0, spare, 5))
        sides.append([(trial >= low - pad) & (trial <= high + (spare - pad)) for pad in pads])
    return any(own.group.people @ (one & two) <= TRACE for one, two in itertools.product(*sides))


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
    return Box(REMOTE, f"no one in {group.name} has this combination", columns, drawn_in(bounds))
