"""Where a config and a stored calibration disagree."""

from collections.abc import Iterator, Mapping
from typing import Any

from conformal_spark.errors import ConformalError, listed
from conformal_spark.models.base import Model
from conformal_spark.settings.job import Config
from conformal_spark.settings.names import folded
from conformal_spark.settings.roles import METHOD_ROLES, ROLES, ModelRef
from conformal_spark.settings.spec import Spec
from conformal_spark.thresholds.fitted import DEFINING


def given_model(config: Config, stored: Spec, role: str) -> ModelRef | None:
    """The config's model for one of the calibration's roles. A pinned config may have none."""
    for level, roles in enumerate(stored.level_roles):
        for name in (name for name in roles if roles[name] == role):
            setting = getattr(config, name)
            given = setting[level] if isinstance(setting, tuple) else setting
            return given if isinstance(given, ModelRef) else None
    return None


def _categories(reference: ModelRef) -> dict[str, list[str]]:
    """As text, since YAML's have no types."""
    return {folded(name): [*map(str, values)] for name, values in reference.categories.items()}


def _comparable(value: Any) -> Any:
    if isinstance(value, ModelRef):
        return ModelRef, value.output, _comparable(value.learn_from), _categories(value)
    if isinstance(value, tuple):
        return tuple(map(_comparable, value))
    return folded(value) if isinstance(value, str) else value


def contradictions(config: Config, stored: Spec, is_pinned: bool) -> Iterator[str]:
    for name in (*DEFINING, *METHOD_ROLES[stored.method]):
        is_set = name in config.model_fields_set
        ours, theirs = getattr(config, name), getattr(stored, name)
        if (is_set or not is_pinned) and _comparable(ours) != _comparable(theirs):
            shown = [_shown(spec, name) for spec in (config, stored)]
            yield f"{name} is {shown[0]}{'' if is_set else ' (the default)'}, but was {shown[1]}"
    for name, expression in stored.defining_derive.items():
        if config.derive.get(name, expression if is_pinned else "").strip() != expression.strip():
            yield f"derive.{name} was {expression}"
    # A new entry would stand in for a column that the calibration read from its input.
    added = stored.replace(derive=stored.derive | config.derive).defining_derive
    for name in added.keys() - stored.defining_derive.keys():
        yield f"{name} is derived, but was a column of the input"
    yield from _changed_bins(config, stored, is_pinned)


def _shown(spec: Spec, name: str) -> Any:
    is_role = name in ROLES and getattr(spec, name)
    return spec.model_dump(mode="json", exclude_defaults=bool(is_role))[name]


def _changed_bins(config: Config, stored: Spec, is_pinned: bool) -> Iterator[str]:
    given = {folded(name): bins.as_given for name, bins in config.bins.items()}
    for name in stored.group_columns:
        before, now = stored.defining_bins.get(name), given.get(folded(name))
        if before is None and now:
            yield f"{name} is binned, but was a column of the input"
        elif before and now != before.as_given and (now or not is_pinned):
            yield f"bins.{name} was {before.as_given.model_dump(exclude_defaults=True)}"
    for name, bins in config.bins.items():
        if bins.count and (name not in stored.bins or stored.bins[name].as_given != bins.as_given):
            yield f"it has learned no such edges as bins.{name} asks for"


def check_features(models: Mapping[str, Model], config: Config, stored: Spec, run_id: str) -> None:
    for role, model in models.items():
        named, features = given_model(config, stored, role), model.reference.features
        if named is None or named.learn_from:
            continue
        given = named.features or (() if model.by_name else config.features)
        arrange = sorted if model.by_name else list
        if given and arrange(map(folded, given)) != arrange(map(folded, features)):
            raise ConformalError(
                f"Run '{run_id}' calibrated the {role} model on {listed(features)}, not on "
                f"{listed(given)}. Restore its `features`, or calibrate again."
            )
