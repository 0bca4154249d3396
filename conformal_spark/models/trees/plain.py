"""Boosted trees with a log link as plain JSON, which no library's version can outdate."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from conformal_spark.models.trees.structure import Ensemble, Tree

_FORMAT = "conformal-spark trees 1"
BEGINNING = json.dumps({"format": _FORMAT})[:-1].encode()
_ARRAYS = Tree._fields[:-1]
_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class PlainTrees:
    """`numbers` has, for each text feature, the number that stands for each of its values."""

    features: Sequence[str]
    numbers: Mapping[str, Mapping[str, float]]
    baseline: float
    trees: Sequence[Tree]

    @classmethod
    def from_bytes(cls, payload: bytes) -> Self:
        stored = json.loads(payload)
        trees = [
            Tree._make([*(np.array(t[name]) for name in _ARRAYS), {}]) for t in stored["trees"]
        ]
        return cls(stored["features"], stored["numbers"], stored["baseline"], trees)

    def __bytes__(self) -> bytes:
        trees = [{name: getattr(tree, name).tolist() for name in _ARRAYS} for tree in self.trees]
        fields = {"features": self.features, "numbers": self.numbers, "baseline": self.baseline}
        return json.dumps({"format": _FORMAT, **fields, "trees": trees}).encode()

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble(self.trees, self.baseline, self.matrix, np.exp)

    def matrix(self, rows: pd.DataFrame) -> NDArray[np.float64]:
        """The features as doubles, with NaN for text that has no number."""
        each = (
            rows[n].map(self.numbers[n]) if n in self.numbers else rows[n] for n in self.features
        )
        return np.column_stack([values.to_numpy(np.float64) for values in each])

    def predict(self, rows: pd.DataFrame) -> NDArray[np.float64]:
        matrix = self.matrix(rows)
        blocks = (matrix[at : at + _BLOCK_ROWS] for at in range(0, len(matrix), _BLOCK_ROWS))
        return np.exp(np.concatenate([*map(self._totals, blocks)]))

    @cached_property
    def _all_nodes(self) -> tuple[NDArray, Any]:
        """Where each tree begins, and one tree's arrays over the nodes of all."""
        roots = np.cumsum([0, *(len(tree.value) for tree in self.trees[:-1])])
        arrays = (np.concatenate([getattr(tree, name) for tree in self.trees]) for name in _ARRAYS)
        return roots, Tree._make([*arrays, {}])

    def _totals(self, matrix: NDArray) -> NDArray:
        """All rows walk all trees at once."""
        roots, nodes = self._all_nodes
        at = np.tile(roots, (len(matrix), 1))
        while not (is_done := nodes.is_leaf[at].astype(bool)).all():
            value = np.take_along_axis(matrix, nodes.feature[at], axis=1)
            is_left = np.where(
                np.isnan(value), nodes.missing_goes_left[at], value <= nodes.threshold[at]
            )
            at = np.where(is_done, at, roots + np.where(is_left, nodes.left[at], nodes.right[at]))
        # In the kernel's order.
        terms = np.column_stack([np.full(len(matrix), self.baseline), nodes.value[at]])
        return terms.cumsum(axis=1)[:, -1]
