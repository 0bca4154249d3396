"""The settings that `compare` tries, as a config would spell them."""

from collections.abc import Mapping
from typing import Any

from conformal_spark.settings.names import distinct_names
from conformal_spark.settings.roles import METHOD_ROLES, ModelRef
from conformal_spark.settings.spec import Spec
from conformal_spark.spark.columns import LEARNABLE

Settings = dict[str, Any]
LEARNED = "learned scale"
BINS_NAME, BINS = "predicted_band", 5


def given_methods(spec: Spec) -> dict[str, Settings]:
    """Those that the config's columns and models allow."""
    return {
        method: {"method": method}
        for method, roles in METHOD_ROLES.items()
        if all(getattr(spec, role) for role in roles)
        and not ("scale" in roles and isinstance(spec.scale, ModelRef) and spec.scale.learn_from)
    }


def learned_scale(spec: Spec, kinds: Mapping[str, str]) -> dict[str, Settings]:
    """One more method, if there is a prediction. `kinds` has the columns' types, if known."""
    if not spec.prediction:
        return {}
    names = (
        getattr(spec.scale, "learn_from", ())
        or spec.features
        or getattr(spec.prediction, "features", ())
        or spec.inputs_behind([*spec.discover, *spec.key_columns])
    )
    usable = [name for name in distinct_names(names) if kinds.get(name, "double") in LEARNABLE]
    prediction = spec.replace(method="absolute").role_columns["prediction"]
    return {LEARNED: {"method": "normalized", "scale": {"learn_from": usable or [prediction]}}}


def binned(spec: Spec, column: str) -> Settings:
    """The config's groups, crossed with bins of the column."""
    own = {
        name: one.model_dump(exclude_defaults=True, mode="json") for name, one in spec.bins.items()
    }
    return {
        "bins": own | {BINS_NAME: {"of": column, "count": BINS}},
        "group_by": [*spec.group_by, BINS_NAME],
    }
