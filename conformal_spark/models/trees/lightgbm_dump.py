"""Read a LightGBM model from its public `dump_model`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conformal_spark.models.trees.bitmasks import MOST_LEAVES
from conformal_spark.models.trees.structure import Ensemble, Tree

Node = Mapping[str, Any]
# LightGBM takes smaller values for zero, and writes larger thresholds as this one.
_ZERO, _HUGE = float(np.float32(1e-35)), 1e300
_MOST_CODES = 4096
_LOG_LINKS = ("poisson", "gamma", "tweedie")


def read_dump(dump: Mapping[str, Any]) -> Ensemble | None:
    """None for what the kernel cannot do: linear leaves, several outputs, zero as missing."""
    if any(tree["num_leaves"] > MOST_LEAVES for tree in dump["tree_info"]):
        return None
    trees = [_nodes(tree["tree_structure"]) for tree in dump["tree_info"]]
    nodes = [node for tree in trees for node in tree]
    codes: dict[int, int] = defaultdict(int)
    for node in filter(_is_categorical, nodes):
        feature = node["split_feature"]
        codes[feature] = max(codes[feature], max(_left_codes(node)) + 1)
    if (
        dump["num_tree_per_iteration"] > 1
        or max(codes.values(), default=0) > _MOST_CODES
        or any(node.get("missing_type") == "Zero" or "leaf_const" in node for node in nodes)
    ):
        return None

    def prepare(rows: NDArray) -> NDArray | None:
        sizes = np.abs(rows)
        if (sizes >= _HUGE).any():
            return None
        rows = np.where(sizes <= _ZERO, 0.0, rows)
        for feature in codes:
            rows[:, feature] = np.where(rows[:, feature] <= -1, np.nan, np.trunc(rows[:, feature]))
        return rows

    def finish(total: NDArray) -> NDArray:
        total = total / len(trees) if dump["average_output"] else total
        return np.exp(total) if dump.get("objective", "").startswith(_LOG_LINKS) else total

    return Ensemble([_tree(tree, codes) for tree in trees], 0.0, prepare, finish)


def _nodes(node: Node) -> list[Node]:
    """The root first."""
    if "leaf_value" in node:
        return [node]
    return [node, *_nodes(node["left_child"]), *_nodes(node["right_child"])]


def _is_categorical(node: Node) -> bool:
    return node.get("decision_type") == "=="


def _left_codes(node: Node) -> list[int]:
    return [int(code) for code in str(node["threshold"]).split("||")]


def _tree(nodes: list[Node], codes: Mapping[int, int]) -> Tree:
    place = {id(node): at for at, node in enumerate(nodes)}
    fields, going_left = [], {}
    for at, node in enumerate(nodes):
        if "leaf_value" in node:
            fields.append((True, 0, 0, 0, 0.0, False, float(node["leaf_value"])))
            continue
        feature, threshold, is_gap_left = node["split_feature"], 0.0, False
        if _is_categorical(node):
            going_left[at] = np.isin(np.arange(codes[feature]), _left_codes(node))
        else:
            threshold = float(node["threshold"])
            # A feature that had no gaps in training takes one for zero.
            is_gap_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
        children = (place[id(node[side])] for side in ("left_child", "right_child"))
        fields.append((False, *children, feature, threshold, is_gap_left, 0.0))  # type: ignore[arg-type]
    return Tree._make([*map(np.array, zip(*fields, strict=True)), going_left])
