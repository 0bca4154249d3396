"""LightGBM: its text files, its Booster and its scikit-learn wrapper."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import pandas as pd

from conformal_spark.errors import require_extra
from conformal_spark.models.base import Unsuitable
from conformal_spark.models.families.generic import Family, agreed, coded_matrix


def load_file(payload: bytes) -> Any:
    """What `save_model` wrote."""
    return require_extra("lightgbm").Booster(model_str=payload.decode().replace("\r\n", "\n"))


class LightGbm(Family):
    reads_by_name = False

    @cached_property
    def _booster(self) -> Any:
        return getattr(self.estimator, "booster_", self.estimator)

    def _own_names(self) -> list[str]:
        return list(self._booster.feature_name())

    @property
    def width(self) -> int:
        return int(self._booster.num_feature())

    def prepared(self, features: pd.DataFrame) -> Any:
        given, features = self.given_categories(features), self.spread(features)
        return coded_matrix(features, agreed(self._recorded(features, given), given))

    def predict(self, rows: Any) -> Any:
        return self._booster.predict(rows, num_threads=1)

    def kernel(self) -> Callable[[Any], Any] | None:
        from conformal_spark.models.trees.kernels import kernel_of  # scikit-learn is slow.
        from conformal_spark.models.trees.lightgbm_dump import read_dump

        return kernel_of(read_dump(self._booster.dump_model()), self.predict)

    @cached_property
    def _categorical(self) -> set[int]:
        """The positions that it split as categories."""
        text = self._booster.model_to_string(num_iteration=1)
        found = re.search(r"^\[categorical_feature: ([\d,]+)\]", text, re.MULTILINE)
        return set(map(int, found[1].split(","))) if found else set()

    def _recorded(self, features: pd.DataFrame, given: dict[str, Any]) -> dict[Any, list[Any]]:
        """It lists the categories of pandas' category columns in order, but not their names."""
        lists = self._booster.pandas_categorical or []
        if not lists:
            return {}
        sure = [n for n, values in features.items() if values.dtype == object or n in given]
        if len(sure) == len(lists):
            return dict(zip(sure, lists, strict=True))
        # Which numeric columns were categories shows only in the range of their codes.
        highest = dict(zip(features, self._highest_values, strict=True))
        declared = [n for at, n in enumerate(features) if n in sure or at in self._categorical]
        sizes = {
            len(values) for values in lists if len(values) > 2 and not isinstance(values[0], str)
        }
        rivals = [n for n in features if n not in declared and highest[n] + 1 in sizes]
        if len(declared) == len(lists) and not rivals:
            found = dict(zip(declared, lists, strict=True))
            if all(highest[name] < len(values) for name, values in found.items()):
                return found
        raise Unsuitable(
            "does not record which numeric features were pandas categories. List each of those "
            "with its categories in order, as `categories: {name: [...]}` beside `model`."
        )

    @cached_property
    def _highest_values(self) -> list[float]:
        """Of each feature in training; -1 for a constant one."""
        dump = self._booster.dump_model(num_iteration=1)
        ranges = (dump["feature_infos"].get(name, {}) for name in dump["feature_names"])
        return [one.get("max_value", -1) for one in ranges]
