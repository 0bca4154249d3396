"""Predict a batch so that no row's value depends on which rows share it."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from conformal_spark.models.base import Batch

# BLAS adds up the last few rows of a matrix in another order, unless they fill a block.
_BLOCK_ROWS = 16
# Their estimators take 7.0 for 7, and look at one row at a time.
_KNOWN_LIBRARIES = ("sklearn", "numpy", "lightgbm", "xgboost")


class RowByRow:
    def __init__(self, estimator: Any) -> None:
        # scikit-learn is slow to import.
        from conformal_spark.models.trees.switching import Switching

        self._predictor = Switching(estimator)
        self._is_known = _is_known(estimator)
        # An encoder that was fitted on booleans with gaps refuses them as floats.
        self._encodes = self._is_known and any(
            type(part).__name__.endswith("Encoder") for part in _parts(estimator)
        )

    def predict(self, batch: Batch) -> NDArray[np.float64]:
        """NaN where the model refuses a row's missing features."""
        if self._is_known:
            return self._around_gaps(self._merged(batch))
        values = np.empty(len(batch.features))
        odd = [others != 0 for others in batch.others.values() if others.any()]
        for rows in _alike(np.column_stack(odd)) if odd else [np.arange(len(values))]:
            values[rows] = self._around_gaps(self._merged(batch.take(rows)))
        return values

    def agrees_alone(self, batch: Batch, values: NDArray) -> bool:
        """Whether the extreme rows, and one with a gap, get the same values on their own."""
        finite = np.flatnonzero(np.isfinite(values))
        if self._is_known or len(finite) < 2:
            return True
        extremes = finite[[values[finite].argmin(), values[finite].argmax()]]
        gaps: Any = np.column_stack([batch.features.isna(), *map(np.isnan, batch.others.values())])
        rows = [*extremes, *finite[gaps.any(axis=1)[finite]][:1]]
        alone = [self.predict(batch.take(np.array([row])))[0] for row in rows]
        # A model that computes in single precision may round differently.
        return bool(np.allclose(alone, values[rows], rtol=1e-5, atol=1e-4 * np.ptp(values[rows])))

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

    def _around_gaps(self, features: pd.DataFrame) -> NDArray[np.float64]:
        try:
            return self._in_blocks(features)
        except ValueError:
            infinite = features.isin([np.inf, -np.inf]).to_numpy()
            gaps = features.isna().to_numpy() + 2 * infinite
        # Each pattern of gaps is tried alone, so that a refused one spoils no other.
        values = np.full(len(features), np.nan)
        for rows in _alike(gaps):
            try:
                values[rows] = self._in_blocks(features.iloc[rows])
            except ValueError:
                # If the model takes one such row, the gaps are not what it refuses.
                singles = (features.iloc[[row]] for row in rows[:3])
                if not gaps[rows[0]].any() or any(map(self._accepts, singles)):
                    raise
        return values

    def _accepts(self, row: pd.DataFrame) -> bool:
        try:
            self._in_blocks(row)
        except ValueError:
            return False
        return True

    def _in_blocks(self, features: pd.DataFrame) -> NDArray[np.float64]:
        rows = len(features)
        positions = np.arange(rows + -rows % _BLOCK_ROWS) % rows
        # Built anew, since the order of a sum also follows the frame's layout in memory.
        features = pd.DataFrame(
            {
                name: column.iloc[positions].reset_index(drop=True)
                for name, column in features.items()
            }
        )
        with warnings.catch_warnings():
            # A model that was fitted on an array would say so for every batch.
            warnings.filterwarnings("ignore", "X has feature names")
            values = np.asarray(self._predictor(features), dtype=np.float64)
        return values.reshape(len(features))[:rows]


def _alike(patterns: NDArray) -> Iterator[NDArray]:
    """The positions of each distinct row."""
    table = pd.DataFrame(patterns)
    return iter(table.groupby(list(table.columns), sort=False).indices.values())


def _parts(estimator: Any) -> list[Any]:
    """The estimator, and the estimators and functions in it."""
    settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return [estimator, *(v for v in settings.values() if callable(v) or hasattr(v, "fit"))]


def _is_known(estimator: Any) -> bool:
    def is_from_library(part: Any) -> bool:
        module = getattr(part, "__module__", None) or type(part).__module__
        return module.partition(".")[0] in _KNOWN_LIBRARIES

    return is_from_library(estimator) and all(map(is_from_library, _parts(estimator)))
