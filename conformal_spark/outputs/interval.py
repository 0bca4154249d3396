"""The score and its inverse, the interval. Written once, for NumPy arrays and Spark columns.

Every method is a band (low, high, scale): absolute and normalized residuals (Lei et al. 2018)
have low = high, and CQR (Romano, Patterson and Candes 2019) has no scale.
"""

import math
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
from pyspark.sql import functions as F

# Scoring and inverting round at most five times, each by 2^-53. Moving outward by 2^-50 keeps
# every label whose score is at most the threshold inside its interval.
_SLACK = 2.0**-50


class Ops(NamedTuple):
    where: Callable[[Any, Any, Any], Any]
    minimum: Callable[[Any, Any], Any]
    maximum: Callable[[Any, Any], Any]
    absolute: Callable[[Any], Any]


NUMPY = Ops(np.where, np.minimum, np.maximum, np.abs)
SPARK = Ops(
    lambda condition, yes, no: F.when(condition, yes).otherwise(no),
    lambda a, b: F.least(F.lit(a), F.lit(b)),
    lambda a, b: F.greatest(F.lit(a), F.lit(b)),
    F.abs,
)


class Interval(NamedTuple):
    lower: Any
    upper: Any
    empty: Any


@dataclass(frozen=True)
class Band:
    ops: Ops
    low: Any
    high: Any
    scale: Any

    @classmethod
    def of(cls, ops: Ops, roles: Mapping[str, Any]) -> Self:
        point = roles.get("prediction")
        return cls(ops, roles.get("low", point), roles.get("high", point), roles.get("scale"))

    def usable(self, *others: Any) -> Any:
        """Whether every value is finite and the scale positive."""
        values = [self.low, *others] + ([] if self.high is self.low else [self.high])
        checks = [self.ops.absolute(value) < math.inf for value in values]
        if self.scale is not None:
            checks += [self.scale > 0, self.scale < math.inf]
        return reduce(operator.and_, checks)

    def score(self, label: Any, side: str) -> Any:
        """How far the label lies outside the band, on one side or on both."""
        if side != "both":
            distance = self.low - label if side == "lower" else label - self.high
        elif self.low is self.high:
            distance = self.ops.absolute(label - self.low)
        else:
            distance = self.ops.maximum(self.low - label, label - self.high)
        if self.scale is None:
            return distance
        # An overflow to -inf could not be inverted.
        return self.ops.maximum(distance / self.scale, -sys.float_info.max)

    def intervals(
        self,
        thresholds: Sequence[Mapping[str, Any]],
        bounds: tuple[float | None, float | None],
    ) -> list[Interval]:
        """One interval for each {side: threshold}, given widest first."""
        ops, found = self.ops, []
        middle = self.low / 2 + self.high / 2
        for by_side in thresholds:
            reach = {side: self._reach(threshold) for side, threshold in by_side.items()}
            down, up = (reach.get(side, reach.get("both", math.inf)) for side in ("lower", "upper"))
            lower = self.low - ops.absolute(self.low) * _SLACK - down
            upper = self.high + ops.absolute(self.high) * _SLACK + up
            empty = lower > upper
            ends = [lower, upper]
            # Absolute residuals are never negative, so only other scores can close the band.
            if self.low is not self.high or "both" not in by_side:
                ends = [ops.where(empty, middle, end) for end in ends]
            found.append(Interval(self._clip(ends[0], bounds), self._clip(ends[1], bounds), empty))
            if len(by_side) == 2:
                # Unequal tails can leave the middle outside; a narrower level must stay inside.
                middle = ops.maximum(middle, ops.where(empty, -math.inf, lower))
                middle = ops.minimum(middle, ops.where(empty, math.inf, upper))
        return found

    def _reach(self, threshold: Any) -> Any:
        outward = threshold + self.ops.absolute(threshold) * _SLACK
        # The smallest double makes up for a score that underflowed to zero.
        return outward if self.scale is None else (outward + math.ulp(0.0)) * self.scale

    def _clip(self, end: Any, bounds: tuple[float | None, float | None]) -> Any:
        floor, ceiling = bounds
        end = end if floor is None else self.ops.maximum(end, floor)
        return end if ceiling is None else self.ops.minimum(end, ceiling)
