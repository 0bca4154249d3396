"""XGBoost: its JSON and UBJSON files, its Booster and its scikit-learn wrapper."""

from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from conformal_spark.errors import require_extra
from conformal_spark.models.base import Unsuitable
from conformal_spark.models.families.generic import Family, agreed, ask_for_categories, coded_matrix


def load_file(payload: bytes) -> Any:
    """As the class that saved it: only the wrapper stops at the best iteration."""
    xgboost = require_extra("xgboost")
    booster = xgboost.Booster(model_file=bytearray(payload))
    if '"regressor"' not in (booster.attr("scikit_learn") or ""):
        return booster
    wrapper = xgboost.XGBRegressor()
    wrapper.load_model(bytearray(payload))
    return wrapper


class XgBoost(Family):
    reads_by_name = False

    @cached_property
    def _booster(self) -> Any:
        is_wrapper = hasattr(self.estimator, "get_booster")
        booster = self.estimator.get_booster() if is_wrapper else self.estimator
        booster.set_param("nthread", 1)
        return booster

    def _own_names(self) -> list[str]:
        return list(self._booster.feature_names or ())

    @property
    def width(self) -> int:
        return int(self._booster.num_features())

    def prepared(self, features: pd.DataFrame) -> Any:
        given, features = self.given_categories(features), self.spread(features)
        recorded = {features.columns[at]: values for at, values in self._recorded.items()}
        categories = agreed(recorded, given)
        kinds = zip(features.columns, self._booster.feature_types or (), strict=False)
        if unknown := [str(name) for name, kind in kinds if kind == "c" and name not in categories]:
            raise Unsuitable(ask_for_categories(unknown))
        return coded_matrix(features, categories)

    def predict(self, rows: Any) -> Any:
        if self.estimator is not self._booster:
            return self.estimator.predict(rows, validate_features=False)
        matrix = require_extra("xgboost").DMatrix(rows, nthread=1)
        return self._booster.predict(matrix, validate_features=False)

    def kernel(self) -> None:
        return None

    @cached_property
    def _recorded(self) -> dict[int, list[Any]]:
        """By position. XGBoost has kept them since version 3.1."""
        booster = self._booster
        if "c" not in (booster.feature_types or ()) or not hasattr(booster, "get_categories"):
            return {}
        each = booster.get_categories(export_to_arrow=True).to_arrow() or ()
        lists = {at: values for at, (_, values) in enumerate(each) if values is not None}
        return {at: values.to_pylist() for at, values in lists.items() if _is_whole(values)}


def _is_whole(categories: pa.Array) -> bool:
    """It cuts text that is not ASCII in the wrong places, taking characters for bytes."""
    is_text = pa.types.is_string(categories.type)
    return not is_text or categories.buffers()[-1].to_pybytes().isascii()
