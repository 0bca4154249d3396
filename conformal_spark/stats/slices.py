"""Search a table of binned counts for slices that miss too often."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MIN_ROWS = 30
_MIN_Z = 2.5
_MIN_Z_WITHIN_PARENTS = 3.5
_MOST_PER_COLUMN = 3


class Axis(NamedTuple):
    """A column's bins. The first `ordered` can form ranges; the others stand alone."""

    bins: int
    ordered: int

    def spans(self) -> NDArray[np.int64]:
        """Each candidate as [first bin, last bin + 1]."""
        ranges = combinations(range(self.ordered + 1), 2)
        alone = [(index, index + 1) for index in range(self.ordered, self.bins)]
        return np.array([*ranges, *alone])


class Slice(NamedTuple):
    z: float
    spans: Mapping[int, tuple[int, int]]  # by axis


def candidates(
    axes: Sequence[Axis], counts: Mapping[tuple[int, ...], NDArray], alpha: float, most: int
) -> list[Slice]:
    """The most suspect slices. `counts[axes][bins]` is [rows, misses], for one or two axes."""
    rows, misses = counts[(0,)].sum(axis=0)
    # Against the overall rate, if that is higher: else any large slice would only repeat it.
    rate = max(alpha, misses / max(rows, 1))
    found = [one for i, axis in enumerate(axes) for one in _singles(i, axis, counts[(i,)], rate)]
    for i, j in combinations(range(len(axes)), 2):
        found += _best_pair((i, j), axes, counts, rate)
    # A pair is only reported beside the simpler slices, never in place of them.
    return sorted(found, key=lambda one: (len(one.spans), -one.z))[:most]


def _span_sums(counts: NDArray, spans: NDArray, axis: int = 0) -> NDArray:
    running = np.insert(counts.cumsum(axis=axis), 0, 0, axis=axis)
    return running.take(spans[:, 1], axis=axis) - running.take(spans[:, 0], axis=axis)


def _z(sums: NDArray, rate: NDArray | float) -> NDArray:
    rows, misses = sums[..., 0], sums[..., 1]
    spread = np.sqrt(np.maximum(rows * rate * (1 - rate), 1e-9))
    return np.where(rows >= MIN_ROWS, (misses - rows * rate) / spread, -np.inf)


def _singles(index: int, axis: Axis, counts: NDArray, rate: float) -> Iterator[Slice]:
    spans = axis.spans()
    z = _z(_span_sums(counts, spans), rate)
    for _ in range(_MOST_PER_COLUMN):
        best = int(z.argmax())
        if z[best] < _MIN_Z:
            return
        start, stop = map(int, spans[best])
        yield Slice(float(z[best]), {index: (start, stop)})
        z[(spans[:, 0] < stop) & (spans[:, 1] > start)] = -np.inf


def _best_pair(
    pair: tuple[int, int],
    axes: Sequence[Axis],
    counts: Mapping[tuple[int, ...], NDArray],
    rate: float,
) -> Iterator[Slice]:
    first, second = (axes[index].spans() for index in pair)
    sums = _span_sums(_span_sums(counts[pair], first), second, axis=1)
    parents = [_span_sums(counts[(i,)], s) for i, s in zip(pair, (first, second), strict=True)]
    first_rate, second_rate = (p[:, 1] / np.maximum(p[:, 0], 1) for p in parents)
    worse_parent = np.maximum(np.maximum.outer(first_rate, second_rate), rate)
    z = _z(sums, worse_parent)
    i, j = np.unravel_index(z.argmax(), z.shape)
    if z[i, j] >= _MIN_Z_WITHIN_PARENTS:
        spans = [(int(start), int(stop)) for start, stop in (first[i], second[j])]
        yield Slice(float(z[i, j]), dict(zip(pair, spans, strict=True)))
