"""Predict a batch so that no row's value depends on which rows share it."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from conformal_spark.errors import listed
from conformal_spark.models.base import Batch, Unsuitable
from conformal_spark.models.families.generic import Family
from conformal_spark.models.trees.switching import Switching

# One of a model's outputs, by position or name. None for a model that has only one.
Output = int | str | None
_Predict = Callable[[pd.DataFrame], NDArray[np.float64]]
# BLAS adds up the last few rows of a matrix in another order, unless they fill a block.
_BLOCK_ROWS = 16


class RowByRow:
    def __init__(self, family: Family) -> None:
        self._family, self._is_known = family, family.is_known
        self._predictor = Switching(family.predict, family.kernel)
        # An encoder that was fitted on booleans with gaps refuses them as floats.
        self._encodes = any(type(part).__name__.endswith("Encoder") for part in family.parts)

    def predict(self, batch: Batch, outputs: Sequence[Output]) -> NDArray[np.float64]:
        """A column for each output. NaN where the model refuses a row's missing features."""
        predict = partial(self._in_blocks, batch=batch, outputs=outputs)
        if self._is_known:
            return _around_gaps(predict, self._merged(batch), len(outputs))
        values = np.empty((len(batch.features), len(outputs)))
        odd = [others != 0 for others in batch.others.values() if others.any()]
        for rows in _alike(np.column_stack(odd)) if odd else [np.arange(len(values))]:
            values[rows] = _around_gaps(predict, self._merged(batch.take(rows)), len(outputs))
        return values

    def agrees_alone(self, batch: Batch, outputs: Sequence[Output], values: NDArray) -> bool:
        """Whether the extreme rows, and one with a gap, get the same values on their own."""
        finite = np.flatnonzero(np.isfinite(values).all(axis=1))
        if self._is_known or len(finite) < 2:
            return True
        extremes = finite[[values[finite, 0].argmin(), values[finite, 0].argmax()]]
        gaps: Any = np.column_stack([batch.features.isna(), *map(np.isnan, batch.others.values())])
        rows = [*extremes, *finite[gaps.any(axis=1)[finite]][:1]]
        alone = [self.predict(batch.take(np.array([row])), outputs)[0] for row in rows]
        # A model that computes in single precision may round differently.
        spread = np.ptp(values[rows], axis=0)
        return bool(np.isclose(alone, values[rows], rtol=1e-5, atol=1e-4 * spread).all())

    def _merged(self, batch: Batch) -> pd.DataFrame:
        """A known model always gets floats; any other gets integers wherever a row has them."""
        merged = dict(batch.features.items())
        for name, others in batch.others.items():
            if self._is_known or others.any():
                plain = merged[name].to_numpy()
                if plain.dtype == bool and (self._encodes or not self._is_known):
                    plain = plain.astype(object)
                merged[name] = np.where(others == 0, plain, others)
        return pd.DataFrame(merged)

    def _in_blocks(
        self, features: pd.DataFrame, batch: Batch, outputs: Sequence[Output]
    ) -> NDArray[np.float64]:
        rows = len(features)
        positions = np.arange(rows + -rows % _BLOCK_ROWS) % rows
        # Built anew, since the order of a sum also follows the frame's layout in memory.
        features = pd.DataFrame(
            {
                name: column.iloc[positions].reset_index(drop=True)
                for name, column in features.items()
            }
        )
        try:
            result = self._run(features)
        except (AttributeError, TypeError):
            if not (dates := [name for name in features if name in batch.dates]):
                raise
            # It may read them with `.dt`, which needs times.
            times = {name: pd.to_datetime(features[name], errors="coerce") for name in dates}
            result = self._run(features.assign(**times))
        return _chosen(result, outputs, len(features))[:rows]

    def _run(self, features: pd.DataFrame) -> Any:
        with warnings.catch_warnings():
            # A model that was fitted on an array would say so for every batch.
            warnings.filterwarnings("ignore", "X has feature names")
            return self._predictor(self._family.prepared(features))


def _chosen(result: Any, outputs: Sequence[Output], rows: int) -> NDArray[np.float64]:
    if isinstance(result, pd.DataFrame | Mapping):
        names, table = [*map(str, result.keys())], [values for _, values in result.items()]
    else:
        table = list(np.asarray(result).reshape(rows, -1).T)
        names = [*map(str, range(len(table)))]
    found = []
    for output in outputs:
        at = names.index(str(output)) if str(output) in names else output
        at = 0 if output is None and len(names) == 1 else at
        if not isinstance(at, int) or at >= len(names):
            raise Unsuitable(
                f"has the output(s) {listed(names)}. Name one of them as its `output`."
            )
        found.append(np.asarray(table[at], np.float64).reshape(rows))
    return np.column_stack(found)


def _around_gaps(predict: _Predict, features: pd.DataFrame, outputs: int) -> NDArray[np.float64]:
    try:
        return predict(features)
    except Exception as error:
        if not _may_be_about_gaps(error):
            raise
    numbers = features.select_dtypes("floating")
    gaps = np.column_stack([features.isna(), np.isinf(numbers)])
    # Each pattern of gaps is tried alone, so that a refused one spoils no other.
    values = np.full((len(features), outputs), np.nan)
    for rows in _alike(gaps):
        try:
            values[rows] = predict(features.iloc[rows])
        except Exception as error:
            # If the model takes one such row, the gaps are not what it refuses.
            singles = (_accepts(predict, features.iloc[[row]]) for row in rows[:3])
            if not _may_be_about_gaps(error) or not gaps[rows[0]].any() or any(singles):
                raise
    return values


def _may_be_about_gaps(error: Exception) -> bool:
    return isinstance(error, ValueError) or "Failed to enforce schema" in str(error)


def _accepts(predict: _Predict, row: pd.DataFrame) -> bool:
    try:
        predict(row)
    except Exception:
        return False
    return True


def _alike(patterns: NDArray) -> Iterator[NDArray]:
    """The positions of each distinct row."""
    table = pd.DataFrame(patterns)
    return iter(table.groupby(list(table.columns), sort=False).indices.values())
