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
    is_learned = isinstance(spec.scale, ModelRef) and spec.scale.learn_from
    return _allowed(
        spec,
        {
            method: {"method": method}
            for method, roles in METHOD_ROLES.items()
            if all(getattr(spec, role) for role in roles) and not (is_learned and "scale" in roles)
        },
    )


def _allowed(spec: Spec, methods: dict[str, Settings]) -> dict[str, Settings]:
    """Without those that lack a model whose output the config cuts into bins."""
    needed = [bins.of for bins in spec.bins.values() if spec.is_predicted(bins.of)]
    return {
        name: settings
        for name, settings in methods.items()
        if all(map(spec.replace(**settings).is_predicted, needed))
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
    scale = {"learn_from": usable or [prediction]}
    return _allowed(spec, {LEARNED: {"method": "normalized", "scale": scale}})


def binned(spec: Spec, column: str) -> Settings:
    """The config's groups, crossed with bins of the column."""
    own = {
        name: one.model_dump(exclude_defaults=True, mode="json") for name, one in spec.bins.items()
    }
    return {
        "bins": own | {BINS_NAME: {"of": column, "count": BINS}},
        "group_by": [*spec.group_by, BINS_NAME],
    }
