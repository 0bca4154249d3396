"""A caller's values, held to the kinds that the calibration had."""

import math
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api import types as dtypes

from conformal_spark.errors import ConformalError
from conformal_spark.models.base import whole_again

_NUMBERS = (float, int, np.floating, np.integer, Decimal)
_BOOLEANS = (bool, np.bool_)
_NUMBER_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
# Looking up one key takes about as long as hashing so many rows.
_ROWS_PER_LOOKUP = 500
# What pandas calls the values of a feature of each kind.
_INFERRED = {
    "string": ("string",),
    "boolean": ("boolean",),
    "date": ("date",),
    "timestamp": ("datetime64", "datetime"),
    "timestamp_ntz": ("datetime64", "datetime"),
}


def _other_kind(name: str, found: object, kind: str) -> ConformalError:
    return ConformalError(
        f"Column '{name}' has {found} values here but {kind} in the calibration, so they would "
        "mean something else. Convert it."
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) and not isinstance(value, _BOOLEANS)


def _is_gap(value: Any) -> bool:
    return value is None or value is pd.NA or value != value


def as_number(value: Any, name: str) -> float:
    """One value of a role."""
    if _is_number(value):
        return float(value)
    if _is_gap(value):
        return math.nan
    raise _other_kind(name, type(value).__name__, "numbers")


def as_key(value: Any, name: str, kind: str) -> Any:
    """One value of a group column, as `portable.Key` holds it."""
    if _is_gap(value):
        return None
    if kind == "string" and isinstance(value, str):
        return value
    if kind == "boolean" and isinstance(value, _BOOLEANS):
        return bool(value)
    if kind == "bigint" and _is_number(value):
        # pandas keeps integers with gaps as floats, which are exact only so far.
        is_exact = not isinstance(value, float | np.floating) or _step_after(value) <= 1
        if is_exact and value == int(value):
            return int(value)
    value = pd.Timestamp(value) if isinstance(value, np.datetime64) else value
    if kind == "date" and isinstance(value, date):
        if not isinstance(value, datetime):
            return value
        if value.time() == time() and value.tzinfo is None:  # as pandas keeps dates
            return value.date()
    raise _other_kind(name, type(value).__name__, kind)


def _step_after(number: Any) -> Any:
    return np.spacing(abs(number))


def as_numbers(values: pd.Series, name: str) -> NDArray[np.float64]:
    """A role's column, with NaN for gaps."""
    if dtypes.is_bool_dtype(values) or not dtypes.is_numeric_dtype(values):
        values = values.astype(object)
        if (found := dtypes.infer_dtype(values)) not in _NUMBER_OBJECTS:
            raise _other_kind(name, found, "numbers")
    if values.dtype.kind in "fiu" and isinstance(values.dtype, np.dtype):
        return np.asarray(values, np.float64)
    return values.to_numpy(np.float64, na_value=np.nan)


def as_codes(values: pd.Series) -> tuple[NDArray, list[Any]]:
    """Each row's position among the distinct values, where -1, the last, is null."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.codes.to_numpy(), [*values.cat.categories, None]
    if values.dtype == object:
        return _object_codes(values.to_numpy())
    if values.dtype == np.int64 and len(values):
        whole = values.to_numpy()
        # Read as unsigned, a negative number is too high.
        if (highest := int(whole.view(np.uint64).max())) * _ROWS_PER_LOOKUP < len(whole):
            return whole, [*range(highest + 1), None]
    codes, distinct = pd.factorize(values)
    return codes, [*distinct.array, None]


def _object_codes(objects: NDArray) -> tuple[NDArray, list[Any]]:
    # Readers give equal strings one object, and its address is far quicker to hash than its text.
    addresses = pa.array(np.frombuffer(objects.tobytes(), np.intp)).dictionary_encode()
    by_address = addresses.indices.to_numpy()
    examples = np.empty(len(addresses.dictionary), np.intp)
    examples[by_address] = np.arange(len(objects))
    # Among nothing but strings, pandas takes those for equal that differ only after a NUL.
    codes, distinct = pd.factorize(np.concatenate([[None], objects[examples]]))
    return codes[1:].take(by_address), [*distinct, None]


def as_feature(
    values: pd.Series, name: str, kind: str, time_zone: str | None
) -> tuple[pd.Series, NDArray | None]:
    """A feature as the pandas UDF gets it: its values, and its `Batch.others` if it has any."""
    if kind == "double":
        return pd.Series(as_numbers(values, name)), None
    if kind == "bigint":
        numbers = as_numbers(values, name)
        is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
        whole = np.zeros(len(values), np.int64)
        whole[is_whole] = values[is_whole].astype(np.int64)
        return pd.Series(whole), np.where(is_whole, 0.0, numbers)
    gaps = values.isna().to_numpy()
    if isinstance(values.dtype, pd.ArrowDtype):
        values = pa.array(values.array).to_pandas()
    if kind == "date" and values.dtype.kind == "M":
        values = values.map(lambda value: as_key(value, name, kind)).astype(object)
    found = dtypes.infer_dtype(values[~gaps].astype(object))
    if kind in _INFERRED and found not in (*_INFERRED[kind], "empty"):
        raise _other_kind(name, found, kind)
    if kind == "boolean":
        flags = values.astype(object).where(~gaps, False).astype(bool)
        return flags.reset_index(drop=True), np.where(gaps, np.nan, 0.0)
    if kind.startswith("timestamp"):
        return _local_times(values, name, time_zone if kind == "timestamp" else None), None
    plain = pd.Series(values.to_numpy(object, na_value=None))
    if kind.startswith(("array", "vector")):
        plain = plain.map(np.asarray, na_action="ignore")
        plain = plain.map(whole_again, na_action="ignore") if kind.endswith("int>") else plain
    return plain, None


def _local_times(values: pd.Series, name: str, time_zone: str | None) -> pd.Series:
    has_zone = any(value.tzinfo for value in values.dropna()[:1])
    if has_zone != bool(time_zone) and values.notna().any():
        found, wanted = (
            ("zoned", "local times") if has_zone else ("local", f"times with a zone ({time_zone})")
        )
        raise _other_kind(name, found, wanted)
    times = pd.to_datetime(values, utc=has_zone).reset_index(drop=True)
    return times.dt.tz_convert(time_zone).dt.tz_localize(None) if has_zone else times
