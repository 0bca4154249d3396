"""A tree ensemble, whichever library fitted it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Tree(NamedTuple):
    """Arrays by node, the root first."""

    is_leaf: NDArray
    left: NDArray
    right: NDArray
    feature: NDArray
    threshold: NDArray
    missing_goes_left: NDArray
    value: NDArray
    # For categorical nodes, a boolean per code, as many for each node of a feature.
    codes_going_left: Mapping[int, NDArray]


class Ensemble(NamedTuple):
    """predict(X) = finish(baseline + the trees' leaf values for prepare(X), added in order)."""

    trees: Sequence[Tree]
    baseline: float
    prepare: Callable[[Any], Any]  # anything but an array leaves the batch to the library
    finish: Callable[[NDArray], NDArray]
