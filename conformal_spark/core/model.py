"""A fitted scikit-learn model as it travels to the workers, and how it is run there."""

import hashlib
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from conformal_spark.errors import first_line, marked

_MOST_CACHED = 8
_Predict = Callable[[pd.DataFrame], Any]
_predictors: dict[str, _Predict] = {}


@dataclass(frozen=True)
class Model:
    source: str
    payload: bytes = field(repr=False)
    features: tuple[str, ...] = ()
    is_skops: bool = False
    trusted: tuple[str, ...] = ()

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.payload).hexdigest()

    def estimator(self) -> Any:
        if self.is_skops:
            import skops.io

            return skops.io.loads(self.payload, trusted=list(self.trusted))
        return joblib.load(io.BytesIO(self.payload))

    def predict(self, features: pd.DataFrame) -> NDArray[np.float64]:
        """One value per row; NaN where the model refuses a row's missing features."""
        predictor = self._predictor()
        try:
            try:
                return _predict(predictor, features)
            except ValueError:
                return _predict_around_gaps(predictor, features)
        except MemoryError:
            raise
        except Exception as error:
            raise RuntimeError(
                marked(
                    f"The model {self.source} failed: {first_line(error)}. Check that the "
                    "features have the types and values that it was fitted on."
                )
            ) from error

    def _predictor(self) -> _Predict:
        # Python workers outlive their tasks, so each loads a model once.
        if self.sha256 not in _predictors:
            if len(_predictors) >= _MOST_CACHED:
                del _predictors[next(iter(_predictors))]
            try:
                from conformal_spark.trees.predictor import Predictor

                _predictors[self.sha256] = Predictor(self.estimator())
            except (ImportError, AttributeError) as error:
                raise RuntimeError(
                    marked(
                        f"An executor cannot load the model {self.source}: {first_line(error)}. "
                        "Give the executors the driver's modules and library versions."
                    )
                ) from error
        return _predictors[self.sha256]


def _predict(predictor: _Predict, features: pd.DataFrame) -> NDArray[np.float64]:
    with warnings.catch_warnings():
        # A model that was fitted on an array would say so for every batch.
        warnings.filterwarnings("ignore", "X has feature names")
        return np.asarray(predictor(features), dtype=np.float64).reshape(len(features))


def _predict_around_gaps(predictor: _Predict, features: pd.DataFrame) -> NDArray[np.float64]:
    # Each pattern of gaps is tried alone, so that a refused one spoils no other.
    infinite = features.isin([np.inf, -np.inf]).to_numpy()
    gaps = features.isna().to_numpy() + 2 * infinite
    patterns, pattern_of = np.unique(gaps, axis=0, return_inverse=True)
    values = np.full(len(features), np.nan)
    for index, pattern in enumerate(patterns):
        rows = np.flatnonzero(pattern_of.ravel() == index)
        try:
            values[rows] = _predict(predictor, features.iloc[rows])
        except ValueError:
            # If the model takes one such row, the gaps are not what it refuses.
            if not pattern.any() or any(_accepts(predictor, features.iloc[[r]]) for r in rows[:3]):
                raise
    return values


def _accepts(predictor: _Predict, row: pd.DataFrame) -> bool:
    try:
        _predict(predictor, row)
    except ValueError:
        return False
    return True
