"""CatBoost: its .cbm files and its estimators. It hashes categories itself."""

import tempfile
from typing import Any

import pandas as pd

from conformal_spark.errors import require_extra
from conformal_spark.models.families.generic import Family


def load_file(payload: bytes) -> Any:
    """As a regressor, which undoes its link where the base class gives raw values."""
    catboost = require_extra("catboost")
    # From bytes it would not read the model's loss, and so its link.
    with tempfile.NamedTemporaryFile() as file:
        file.write(payload)
        file.flush()
        is_classifier = len(catboost.CatBoost().load_model(file.name).classes_)
        kind = catboost.CatBoostClassifier if is_classifier else catboost.CatBoostRegressor
        return kind().load_model(file.name)


class CatBoost(Family):
    reads_by_name = False

    def _own_names(self) -> list[str]:
        return list(self.estimator.feature_names_ or ())

    @property
    def width(self) -> int:
        return len(self._own_names())

    def prepared(self, features: pd.DataFrame) -> Any:
        features = self.spread(features)
        if features.iloc[:, self.estimator.get_cat_feature_indices()].isna().to_numpy().any():
            raise ValueError("CatBoost takes no null in a categorical feature")
        return features.set_axis(self.estimator.feature_names_, axis=1)

    def predict(self, rows: Any) -> Any:
        return self.estimator.predict(rows, thread_count=1)

    def kernel(self) -> None:
        return None
