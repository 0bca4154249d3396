"""Evaluate trees without walking them, after QuickScorer (Lucchese et al. 2015).

Each leaf of a tree is one bit. For every feature and every bin between that feature's thresholds,
a table holds the leaves that no test on the feature rules out. ANDing one table row per feature
leaves the exit leaf as each tree's lowest bit.
"""

from typing import NamedTuple

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from conformal_spark.models.trees.structure import Ensemble, Tree

MOST_LEAVES = 64
MOST_TABLE_BYTES = 2**27


class Tables(NamedTuple):
    features: NDArray  # the columns that some tree tests
    starts: NDArray  # where each one's rows begin, in `cuts` and `masks`
    cuts: NDArray  # for each: its thresholds in order, +inf, and a row for missing values
    masks: NDArray  # [row, tree]
    leaves: NDArray  # [tree, bit]

    def totals(self, rows: NDArray, baseline: float) -> NDArray:
        by_feature = np.ascontiguousarray(rows.T[self.features], dtype=np.float64)
        return _add_leaves(by_feature, self.starts, self.cuts, self.masks, self.leaves, baseline)


def build_tables(ensemble: Ensemble) -> Tables | None:
    """None if a tree has too many leaves, or the tables would be too large."""
    trees = ensemble.trees
    most_leaves = max(int(tree.is_leaf.sum()) for tree in trees)
    if most_leaves > MOST_LEAVES:
        return None
    thresholds: dict[int, set[float]] = {}
    for tree in trees:
        for node in np.flatnonzero(tree.is_leaf == 0).tolist():
            codes = tree.codes_going_left.get(node)
            found = [tree.threshold[node]] if codes is None else range(len(codes))
            thresholds.setdefault(int(tree.feature[node]), {np.inf}).update(found)
    cuts = {feature: np.array([*sorted(found), np.nan]) for feature, found in thresholds.items()}
    starts = np.cumsum([0, *map(len, cuts.values())])
    word = np.dtype(np.uint32 if most_leaves <= 32 else np.uint64)
    if not cuts or starts[-1] * len(trees) * word.itemsize > MOST_TABLE_BYTES:
        return None

    every_leaf = 2 ** (8 * word.itemsize) - 1
    masks = np.full((len(trees), starts[-1]), every_leaf, dtype=word)
    leaves = np.zeros((len(trees), 8 * word.itemsize))
    start_of = dict(zip(cuts, starts, strict=False))
    for index, tree in enumerate(trees):
        values: list[float] = []
        tests: list[tuple[int, int]] = []
        _number_leaves(tree, 0, values, tests)
        leaves[index, : len(values)] = values
        for node, left_leaves in tests:
            feature = int(tree.feature[node])
            goes_right = np.flatnonzero(~_goes_left(tree, node, cuts[feature]))
            masks[index, start_of[feature] + goes_right] &= word.type(every_leaf ^ left_leaves)
    flat_cuts = np.concatenate(list(cuts.values()))
    return Tables(np.array(list(cuts)), starts, flat_cuts, np.ascontiguousarray(masks.T), leaves)


def _number_leaves(tree: Tree, node: int, values: list[float], tests: list[tuple[int, int]]) -> int:
    """Number the leaves from the left; list each test with the leaves on its left side."""
    if tree.is_leaf[node]:
        values.append(tree.value[node])
        return 1 << (len(values) - 1)
    left = _number_leaves(tree, int(tree.left[node]), values, tests)
    tests.append((node, left))
    return left | _number_leaves(tree, int(tree.right[node]), values, tests)


def _goes_left(tree: Tree, node: int, cuts: NDArray) -> NDArray:
    if node in tree.codes_going_left:
        return np.append(tree.codes_going_left[node], [False, bool(tree.missing_goes_left[node])])
    return np.append(cuts[:-1] <= tree.threshold[node], bool(tree.missing_goes_left[node]))


@numba.njit(nogil=True)
def _add_leaves(
    by_feature: NDArray,
    starts: NDArray,
    cuts: NDArray,
    masks: NDArray,
    leaves: NDArray,
    baseline: float,
) -> NDArray:
    features, rows = by_feature.shape
    trees = masks.shape[1]
    bins = np.empty((features, rows), np.uint32)
    for feature in range(features):
        # A binary search with the rows innermost: no branch, and no load waits for another.
        missing = starts[feature + 1] - 1
        for row in range(rows):
            bins[feature, row] = starts[feature]
        span = missing - starts[feature]
        while span > 1:
            half = np.uint32(span // 2)
            for row in range(rows):
                at = bins[feature, row]
                beyond = cuts[np.uint32(at + half - np.uint32(1))] < by_feature[feature, row]
                bins[feature, row] = at + half * np.uint32(beyond)
            span -= half
        for row in range(rows):
            if by_feature[feature, row] != by_feature[feature, row]:
                bins[feature, row] = missing

    totals = np.empty(rows)
    alive = np.empty(trees, masks.dtype)
    for row in range(rows):
        for tree in range(trees):
            alive[tree] = masks[bins[0, row], tree]
        for feature in range(1, features):
            at = bins[feature, row]
            for tree in range(trees):
                alive[tree] &= masks[at, tree]
        total = baseline
        for tree in range(trees):
            total += leaves[tree, trailing_zeros(alive[tree])]  # type: ignore[index, call-arg]
        totals[row] = total
    return totals
