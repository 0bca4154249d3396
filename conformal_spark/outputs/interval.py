"""Intervals: the score and its inverse.

Every method is a band (low, high, scale): absolute and normalized residuals (Lei et al. 2018)
have low = high, and CQR (Romano, Patterson and Candes 2019) has no scale.
"""

import math
import operator
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from conformal_spark.outputs.base import Answer, Values
from conformal_spark.outputs.ops import Ops

# Scoring and inverting round at most five times, each by 2^-53. Moving outward by 2^-50 keeps
# every label whose score is at most the threshold inside its interval.
_SLACK = 2.0**-50


@dataclass(frozen=True)
class Interval:
    """An `Output` whose slots are `both`, or one or two of `lower` and `upper`."""

    slots: tuple[str, ...]
    bounds: tuple[float | None, float | None] = (None, None)
    whole_numbers: bool = False
    has_band_per_level: bool = False
    name = "interval"
    parts = ("lower", "upper")

    def is_usable(self, ops: Ops, roles: Values) -> Any:
        checks = [ops.absolute(value) < math.inf for value in roles.values()]
        if "scale" in roles:
            checks.append(roles["scale"] > 0)
        return reduce(operator.and_, checks)

    def score(self, ops: Ops, roles: Values, label: Any, slot: str) -> Any:
        low, high = _band(roles)
        if slot != "both":
            distance = low - label if slot == "lower" else label - high
        elif "prediction" in roles:
            distance = ops.absolute(label - roles["prediction"])
        else:
            distance = ops.maximum(low - label, label - high)
        if "scale" not in roles:
            return distance
        # An overflow to -inf could not be inverted.
        return ops.maximum(distance / roles["scale"], -sys.float_info.max)

    def answers(
        self, ops: Ops, roles: Sequence[Values], thresholds: Sequence[Values]
    ) -> list[Answer]:
        levels = [self._ends(ops, *level) for level in zip(roles, thresholds, strict=True)]
        # Bands of their own need not nest. Widening one to hold the next only adds coverage.
        for at in reversed(range(len(levels) - 1)) if self.has_band_per_level else ():
            (lower, upper), inner = levels[at : at + 2]
            levels[at] = ops.minimum(lower, inner[0]), ops.maximum(upper, inner[1])
        # Absolute residuals are never negative, so nothing else can close their band.
        if "prediction" in roles[0] and self.slots == ("both",) and not self.whole_numbers:
            return [self._answer(ops, ends, is_empty=False) for ends in levels]
        low, high = _band(roles[0])
        middle = low * 0.5 + high * 0.5
        middle = ops.floor(middle) if self.whole_numbers else middle
        found = []
        for lower, upper in levels:
            is_empty = lower > upper
            ends = [ops.where(is_empty, middle, end) for end in (lower, upper)]
            found.append(self._answer(ops, ends, is_empty))
            if len(self.slots) == 2 or self.whole_numbers or self.has_band_per_level:
                # These can leave the middle outside, and a narrower level must stay inside.
                middle = ops.maximum(middle, ops.where(is_empty, -math.inf, lower))
                middle = ops.minimum(middle, ops.where(is_empty, math.inf, upper))
        return found

    def misses(self, parts: Values, label: Any) -> dict[str, Any]:
        return {"below": label < parts["lower"], "above": label > parts["upper"]}

    def size(self, parts: Values) -> Any:
        return parts["upper"] - parts["lower"]

    def overshoot(self, ops: Ops, parts: Values, label: Any) -> Any:
        return ops.maximum(ops.maximum(parts["lower"] - label, label - parts["upper"]), 0.0)

    def _ends(self, ops: Ops, roles: Values, by_slot: Values) -> tuple[Any, Any]:
        """They cross if no label has so low a score."""
        low, high = _band(roles)
        reach = {slot: _reach(ops, roles, threshold) for slot, threshold in by_slot.items()}
        down, up = (reach.get(side, reach.get("both", math.inf)) for side in self.parts)
        lower = low - ops.absolute(low) * _SLACK - down
        upper = high + ops.absolute(high) * _SLACK + up
        return (ops.ceil(lower), ops.floor(upper)) if self.whole_numbers else (lower, upper)

    def _answer(self, ops: Ops, ends: Sequence[Any], is_empty: Any) -> Answer:
        floor, ceiling = self.bounds
        ends = ends if floor is None else [ops.maximum(end, floor) for end in ends]
        ends = ends if ceiling is None else [ops.minimum(end, ceiling) for end in ends]
        return Answer(dict(zip(self.parts, ends, strict=True)), is_empty)


def _band(roles: Values) -> tuple[Any, Any]:
    if "prediction" in roles:
        return roles["prediction"], roles["prediction"]
    return roles["low"], roles["high"]


def _reach(ops: Ops, roles: Values, threshold: Any) -> Any:
    outward = threshold + ops.absolute(threshold) * _SLACK
    # The smallest double makes up for a score that underflowed to zero.
    return (outward + math.ulp(0.0)) * roles["scale"] if "scale" in roles else outward
