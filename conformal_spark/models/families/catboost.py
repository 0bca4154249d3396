"""CatBoost: its .cbm files and its estimators. It hashes categories itself."""

from typing import Any

import pandas as pd

from conformal_spark.errors import require_extra
from conformal_spark.models.families.generic import Family


def load_file(payload: bytes) -> Any:
    """What `save_model` wrote."""
    return require_extra("catboost").CatBoost().load_model(blob=payload)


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
        # Loaded from a file it would otherwise give raw values, where a regressor undoes its link.
        loss = self.estimator.get_all_params().get("loss_function", "")
        kind = {"prediction_type": "Exponent"} if loss.startswith(("Poisson", "Tweedie")) else {}
        return self.estimator.predict(rows, thread_count=1, **kind)

    def kernel(self) -> None:
        return None
