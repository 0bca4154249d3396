"""The few operations that a rule needs besides arithmetic, so that it runs on any kind of value."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Ops(NamedTuple):
    """One engine's values: arrays, one row's floats, Spark columns or SQL text."""

    where: Callable[[Any, Any, Any], Any]  # a null condition counts as false
    minimum: Callable[[Any, Any], Any]
    maximum: Callable[[Any, Any], Any]
    absolute: Callable[[Any], Any]
    nearest: Callable[[Any], Any]  # a whole number, still a double; a half may go either way
    missing: Any

    def floor(self, value: Any) -> Any:
        """Still a double, unlike Spark's and Python's own."""
        whole = self.nearest(value)
        return whole + self.where(whole > value, -1.0, 0.0)

    def ceil(self, value: Any) -> Any:
        """As `floor`."""
        whole = self.nearest(value)
        return whole + self.where(whole < value, 1.0, 0.0)


def _numpy_where(condition: Any, yes: Any, no: Any) -> Any:
    # Most conditions hold for all rows of a batch or for none, and then nothing is copied.
    if np.all(condition):
        return yes
    return np.where(condition, yes, no) if np.any(condition) else no


def _one_where(condition: bool, yes: Any, no: Any) -> Any:
    return yes if condition else no


NUMPY = Ops(_numpy_where, np.minimum, np.maximum, np.abs, np.rint, math.nan)
ONE_ROW = Ops(_one_where, min, max, abs, lambda value: round(value, 0), None)
