"""The quantile model that `train` writes. Its files name this class, so it must not move."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.compose import TransformedTargetRegressor

Runner = Callable[[Any], Callable[[NDArray], NDArray]]


class Band:
    """A point model plus, for each output, a quantile of its errors."""

    def __init__(self, encoder: Any, point: Any, offsets: Sequence[Any]) -> None:
        self.encoder, self.point, self.offsets = encoder, point, list(offsets)
        self.feature_names_in_ = encoder.feature_names_in_

    def predict(self, rows: pd.DataFrame) -> NDArray[np.float64]:
        """One value per row, or a column for each quantile if there are several."""
        return self.predictor(lambda model: model.predict)(rows)

    def predictor(self, runner: Runner) -> Callable[[pd.DataFrame], NDArray[np.float64]]:
        """`predict`, where `runner` says how to run each boosted part."""
        point, offsets = runner(self.point), [runner(model) for model in self.offsets]

        def predict(rows: pd.DataFrame) -> NDArray[np.float64]:
            matrix = np.asarray(self.encoder.transform(rows), np.float64)
            view = view_of(self.point, matrix, point)
            both = np.column_stack([matrix, view])
            ends = np.column_stack([view[:, 0] + offset(both) for offset in offsets])
            return ends if len(offsets) > 1 else ends[:, 0]

        return predict


def view_of(point: Any, matrix: NDArray, predict: Callable[[NDArray], NDArray]) -> NDArray:
    """The prediction and, for a forest, how far its trees disagree."""
    if not isinstance(point, TransformedTargetRegressor):
        return predict(matrix)[:, None]
    imputer, forest = point.regressor_
    filled = np.ascontiguousarray(imputer.transform(matrix), np.float32)
    each = np.column_stack([tree.predict(filled) for tree in forest.estimators_])
    mean = point.transformer_.inverse_transform(each.mean(axis=1, keepdims=True))
    return np.column_stack([mean, each.std(axis=1)])
