"""Boxes over two or three columns that the trial leaves empty, with people along each side.

A classification tree of trial against target proposes them. Each leaf without a participant is
widened as far as it stays empty, and then judged against chance.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.numerics.grouping import CellIndex, members
from bayestransport.populations.support.holes import EVIDENCE, FEW, LEAST_WIDTH, drawn_in
from bayestransport.populations.support.informants import Group
from bayestransport.populations.support.regions import CHUNK_ROWS, REMOTE, Box, Mask
from bayestransport.populations.support.samples import TRACE, Comparison

type Bins = NDArray[np.uint8]  # features by rows

_GLARING = 60.0
_BINS = 24
_DEPTH = 10
_LEAST_GAIN = 0.005


def empty_boxes(both: Comparison, shares: Floats) -> list[Box]:
    """Boxes that hold much of the target and none of an arm."""
    if not both.orders or len(both.covariates) < 2 or shares.sum() < _LEAST_GAIN:
        return []
    features, samples = both.features(), (both.trial, both.target)
    trial, target = (np.empty((len(features.columns), len(x)), np.uint8) for x in samples)
    for index, (column, level) in enumerate(zip(features.columns, features.levels, strict=True)):
        cuts = both.pooled_quantiles(column, shares, np.arange(1, _BINS) / _BINS)
        trial[index], target[index] = (
            np.searchsorted(cuts, rows[:, column]) if level < 0 else rows[:, column] == level
            for rows in samples
        )
    boxes, left = [], shares.copy()
    for group in both.groups:
        least = max(both.significant_share(group, EVIDENCE) / 4, _LEAST_GAIN)
        leaves = []
        for rows, path in _empty_leaves(trial, group.people, target, left, least):
            split = sorted(set(features.columns[path].tolist()))
            # A box holds one level of a factor, and a leaf may hold several.
            _, cell = CellIndex.learn(both.target[rows][:, [c for c in split if c in both.factors]])
            leaves += [(rows[own], split) for _, own in members(cell)]
        values = both.trial.T.compress(group.people > TRACE, axis=1) if leaves else np.zeros(0)
        for rows, split in sorted(leaves, key=lambda leaf: -shares[leaf[0]].sum()):
            if left[rows].sum() >= _LEAST_GAIN:
                box = _grown(both, group, values, both.target[rows], split)
                if box is not None and _is_real(both, group, box, shares):
                    boxes.append(box)
                    left[box.contains(both.target)] = 0.0
    return boxes


def _empty_leaves(
    trial: Bins, people: Floats, target: Bins, shares: Floats, least: float
) -> Iterator[tuple[Integers, list[int]]]:
    """The target's rows in each leaf that has no people, and the features split on the way."""
    own, rows = np.flatnonzero(people > TRACE), np.flatnonzero(shares > 0)
    # The tree grows a level at a time, and each row holds the number of its node.
    at_trial, at_target, paths = np.zeros_like(own), np.zeros_like(rows), np.zeros((1, 0), int)
    for depth in range(_DEPTH + 1):
        sizes = np.bincount(at_trial, minlength=len(paths))
        is_large = np.bincount(at_target, shares[rows], len(paths)) >= least
        for node in np.flatnonzero(is_large & (sizes == 0)):
            yield rows[at_target == node], paths[node].tolist()
        is_open = is_large & (sizes > 0)
        if depth == _DEPTH or not is_open.any():
            return
        number, paths = np.cumsum(is_open) - 1, paths[is_open]
        own, at_trial = own[is_open[at_trial]], number[at_trial[is_open[at_trial]]]
        rows, at_target = rows[is_open[at_target]], number[at_target[is_open[at_target]]]
        some: slice | Mask = slice(None)
        if sizes.max() > CHUNK_ROWS:
            some = np.arange(len(own)) % (sizes[is_open] // CHUNK_ROWS + 1)[at_trial] == 0
        one = _cumulative(trial, own[some], people, at_trial[some], len(paths))
        two = _cumulative(target, rows, shares, at_target, len(paths))
        # The split that leaves the samples least overlap, by Bhattacharyya's coefficient.
        overlap = np.sqrt(one * two) + np.sqrt((one[..., -1:] - one) * (two[..., -1:] - two))
        overlap = overlap.reshape(len(paths), -1)
        best = (overlap / overlap.max(axis=1, keepdims=True)).round(9).argmin(axis=1)
        feature, cut = np.divmod(best, _BINS)
        at_trial = 2 * at_trial + (trial[feature[at_trial], own] <= cut[at_trial])
        at_target = 2 * at_target + (target[feature[at_target], rows] <= cut[at_target])
        paths = np.repeat(np.column_stack([paths, feature]), 2, axis=0)


def _cumulative(bins: Bins, rows: Integers, weights: Floats, node: Integers, nodes: int) -> Floats:
    """The weight of some rows up to each bin, as nodes by features by bins."""
    first, weights = node * _BINS, weights[rows]
    sums = np.array([np.bincount(first + own.take(rows), weights, nodes * _BINS) for own in bins])
    return sums.reshape(len(bins), nodes, _BINS).swapaxes(0, 1).cumsum(axis=-1)


def _grown(
    both: Comparison, group: Group, trial: Floats, held: Floats, columns: list[int]
) -> Box | None:
    """The box around some target rows, in the fewest columns, widened until it meets people.

    `trial` holds the group's values, as columns by rows.
    """
    low, high = held.min(axis=0), held.max(axis=0)
    outside = {c: (trial[c] < low[c]) | (trial[c] > high[c]) for c in columns}
    # By row, the columns that keep it out of the box.
    barriers = sum((own.view(np.uint8) for own in outside.values()), np.uint8(0))
    for column in sorted(columns, key=lambda c: np.count_nonzero(outside[c])):
        if (fewer := barriers - outside[column]).all():
            columns, barriers = [c for c in columns if c != column], fewer
    # A low side is the high side of the negated column. A factor's sides stay around its level.
    sides, signs = np.repeat(columns, 2).astype(int), np.tile([-1.0, 1.0], len(columns))
    is_open = np.array([side in both.orders for side in sides])
    if len(columns) not in (2, 3) or not (is_open.any() and barriers.all()):
        return None
    values, edges = trial[sides] * signs[:, None], np.where(signs > 0, high[sides], -low[sides])
    bounds = np.where(is_open, np.inf, edges + 0.5)
    # Open sides move at one speed, and each stops at the first participant whom it meets.
    while (values := values.compress((values < bounds[:, None]).all(axis=0), axis=1)).size:
        gaps = (values - edges[:, None]) / both.sds[sides, None]
        gaps[~is_open] = -np.inf
        side = gaps[:, nearest := gaps.max(axis=0).argmin()].argmax()
        bounds[side], is_open[side] = values[side, nearest], False
    why = f"no one in {group.name} has this combination"
    return Box(REMOTE, why, tuple(columns), drawn_in((bounds * signs).reshape(-1, 2)))


def _is_real(both: Comparison, group: Group, box: Box, shares: Floats) -> bool:
    """Whether a box is wide, has people along each side, and is not empty by accident."""
    whole, columns, (low, high) = both.groups[0], list(box.columns), box.bounds.T
    values = both.trial[:, columns]
    along = whole.people @ ((values > low) & (values < high))
    # A tight enough target always finds room between the trial's people.
    is_narrow = np.isin(columns, list(both.orders)) & (high - low < LEAST_WIDTH * both.sds[columns])
    # A shifted target crowds corners that the trial left empty by chance. So the trial's own
    # margins must call for people there or, in two columns, the target's share be glaring.
    design_effect = max(both.design_effects[column] for column in columns)
    is_expected = group.size * np.prod(along / whole.size) / design_effect >= EVIDENCE / 2
    if along.min() < FEW or is_narrow.any() or not (is_expected or len(columns) == 2):
        return False
    least = both.significant_share(group, EVIDENCE if is_expected else _GLARING)
    return bool(shares @ box.contains(both.target) / design_effect >= least)
