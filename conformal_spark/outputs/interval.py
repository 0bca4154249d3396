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

    def answers(self, ops: Ops, roles: Values, thresholds: Sequence[Values]) -> list[Answer]:
        low, high = _band(roles)
        start, end = low - ops.absolute(low) * _SLACK, high + ops.absolute(high) * _SLACK
        # Absolute residuals are never negative, so only other scores can close the band.
        can_close = "prediction" not in roles or self.slots != ("both",)
        middle = low * 0.5 + high * 0.5 if can_close else None
        found = []
        for by_slot in thresholds:
            reach = {slot: _reach(ops, roles, threshold) for slot, threshold in by_slot.items()}
            down, up = (reach.get(side, reach.get("both", math.inf)) for side in self.parts)
            lower, upper = start - down, end + up
            is_empty, ends = False, [lower, upper]
            if can_close:
                is_empty = lower > upper
                ends = [ops.where(is_empty, middle, one) for one in ends]
            clipped = (self._clip(ops, one) for one in ends)
            found.append(Answer(dict(zip(self.parts, clipped, strict=True)), is_empty))
            if len(self.slots) == 2:
                # Unequal tails can leave the middle outside; a narrower level must stay inside.
                middle = ops.maximum(middle, ops.where(is_empty, -math.inf, lower))
                middle = ops.minimum(middle, ops.where(is_empty, math.inf, upper))
        return found

    def misses(self, parts: Values, label: Any) -> dict[str, Any]:
        return {"below": label < parts["lower"], "above": label > parts["upper"]}

    def size(self, parts: Values) -> Any:
        return parts["upper"] - parts["lower"]

    def overshoot(self, ops: Ops, parts: Values, label: Any) -> Any:
        return ops.maximum(ops.maximum(parts["lower"] - label, label - parts["upper"]), 0.0)

    def _clip(self, ops: Ops, end: Any) -> Any:
        floor, ceiling = self.bounds
        end = end if floor is None else ops.maximum(end, floor)
        return end if ceiling is None else ops.minimum(end, ceiling)


def _band(roles: Values) -> tuple[Any, Any]:
    if "prediction" in roles:
        return roles["prediction"], roles["prediction"]
    return roles["low"], roles["high"]


def _reach(ops: Ops, roles: Values, threshold: Any) -> Any:
    outward = threshold + ops.absolute(threshold) * _SLACK
    # The smallest double makes up for a score that underflowed to zero.
    return (outward + math.ulp(0.0)) * roles["scale"] if "scale" in roles else outward
