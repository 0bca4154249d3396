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
    missing: Any


def _numpy_where(condition: Any, yes: Any, no: Any) -> Any:
    # Most conditions hold for all rows of a batch or for none, and then nothing is copied.
    if np.all(condition):
        return yes
    return np.where(condition, yes, no) if np.any(condition) else no


NUMPY = Ops(_numpy_where, np.minimum, np.maximum, np.abs, math.nan)
ONE_ROW = Ops(lambda condition, yes, no: yes if condition else no, min, max, abs, None)
