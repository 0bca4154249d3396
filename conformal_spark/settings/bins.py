"""Groups that are ranges of a number."""

import math
from collections.abc import Iterator
from decimal import ROUND_FLOOR, Context, Decimal
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, FiniteFloat

from conformal_spark.outputs.ops import Ops
from conformal_spark.settings.validation import Name, Section

MOST_BINS = 100
Edges = Annotated[tuple[FiniteFloat, ...], Field(max_length=MOST_BINS - 1)]


class Bins(Section):
    """Each edge opens a bin. With `count`, a calibration fills in `learned_edges`."""

    of: Name
    edges: Edges = ()
    count: Annotated[int, Field(ge=2, le=MOST_BINS)] | None = None
    learned_edges: Edges | None = None

    def _problems(self) -> Iterator[str]:
        if bool(self.edges) == bool(self.count):
            yield "give either `edges` or `count`."
        if any(lower >= upper for lower, upper in pairwise(self.cuts)):
            yield "the edges must rise. Sort them, and list each once."

    @property
    def cuts(self) -> tuple[float, ...]:
        """The edges, given or learned."""
        return self.edges or self.learned_edges or ()

    @property
    def as_given(self) -> "Bins":
        """Without what a calibration has learned."""
        return Bins(of=self.of, edges=self.edges, count=self.count)

    @property
    def labels(self) -> list[str]:
        """The bins' names, lowest first."""
        if not (cuts := [repr(cut + 0.0).removesuffix(".0") for cut in self.cuts]):
            return ["all"]
        return [f"<{cuts[0]}", *(f"{a} to <{b}" for a, b in pairwise(cuts)), f">={cuts[-1]}"]

    def learned_on(self, values: NDArray[np.float64]) -> "Bins":
        """With edges at quantiles of finite values. Equal values share a bin, and none is empty."""
        assert self.count
        values = np.sort(values)
        quantiles = np.unique(values[np.arange(1, self.count) * len(values) // self.count])
        firsts = np.searchsorted(values, quantiles)
        edges = [_short_edge(float(values[at - 1]), float(values[at])) for at in firsts if at]
        return Bins(of=self.of, count=self.count, learned_edges=tuple(edges))

    def position(self, ops: Ops, value: Any) -> Any:
        """Of a double's bin in `labels`; -1 for null and NaN."""
        reached = [ops.where(_reaches(value, cut), 1, 0) for cut in self.cuts]
        return ops.where(ops.absolute(value) <= math.inf, _total(reached), -1)


def _short_edge(below: float, value: float) -> float:
    """A number with few digits that parts the two, also when the next input has other precision."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    meant = Decimal(str(single) if float(single) == value and value % 1 else repr(value))
    for digits in range(4, 18):
        edge = float(Context(digits, ROUND_FLOOR).plus(meant))
        if edge > below and not _reaches(below, edge):
            return edge
    return value


def _reaches(value: Any, edge: float) -> Any:
    """In a single-precision column 0.7 is 0.69999999, and still means the edge 0.7."""
    with np.errstate(over="ignore"):
        single = np.float32(edge)
    if float(single) >= edge or float(str(single)) != edge:
        return value >= edge
    return (value >= edge) | ((value >= float(single)) & (value <= float(single)))


def _total(terms: list[Any]) -> Any:
    """By halves, since SQL parsers limit the depth of an expression."""
    if len(terms) < 2:
        return terms[0] if terms else 0
    return _total(terms[: len(terms) // 2]) + _total(terms[len(terms) // 2 :])
