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
_predictors: dict[str, Callable[[pd.DataFrame], Any]] = {}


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
        try:
            try:
                return self._predict(features)
            except ValueError:
                return self._predict_around_gaps(features)
        except Exception as error:
            raise RuntimeError(
                marked(
                    f"The model {self.source} failed: {first_line(error)}. Check that the "
                    "features have the types and values that it was fitted on."
                )
            ) from error

    def _predict(self, features: pd.DataFrame) -> NDArray[np.float64]:
        # Python workers outlive their tasks, so each loads a model once.
        if self.sha256 not in _predictors:
            from conformal_spark.trees.predictor import Predictor

            if len(_predictors) >= _MOST_CACHED:
                del _predictors[next(iter(_predictors))]
            _predictors[self.sha256] = Predictor(self.estimator())
        with warnings.catch_warnings():
            # A model that was fitted on an array would say so for every batch.
            warnings.filterwarnings("ignore", "X has feature names")
            values = _predictors[self.sha256](features)
        return np.asarray(values, dtype=np.float64).reshape(len(features))

    def _predict_around_gaps(self, features: pd.DataFrame) -> NDArray[np.float64]:
        # Each pattern of gaps is tried alone, so that no row's fate depends on its batch.
        infinite = features.isin([np.inf, -np.inf]).to_numpy()
        gaps = features.isna().to_numpy() + 2 * infinite
        patterns, pattern_of = np.unique(gaps, axis=0, return_inverse=True)
        values = np.full(len(features), np.nan)
        for index, pattern in enumerate(patterns):
            rows = pattern_of.ravel() == index
            try:
                values[rows] = self._predict(features[rows])
            except ValueError:
                if not pattern.any():
                    raise
        return values
