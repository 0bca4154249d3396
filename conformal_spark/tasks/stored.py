"""Load a stored calibration, and hold the config to it."""

import json
from collections.abc import Iterator
from typing import Any

from pyspark.sql import Row

from conformal_spark.core.calibration import DEFINING, Calibration
from conformal_spark.core.model import Model
from conformal_spark.core.thresholds import Thresholds
from conformal_spark.errors import ConformalError, listed
from conformal_spark.io.history import half_written
from conformal_spark.io.models import load_models
from conformal_spark.io.tables import RUN
from conformal_spark.settings import Config
from conformal_spark.spec import ModelRef, Spec
from conformal_spark.tasks.job import Job

_FREE = ("segments", "discover", "max_invalid_share", "keep", "engine")


def stored_spec(record: Row) -> Spec:
    return Spec(**json.loads(record.spec))


def load_calibration(job: Job, record: Row, with_models: bool = True) -> Calibration:
    run_id, stored, config = record[RUN], stored_spec(record), job.config
    if differences := list(_contradictions(config, stored)):
        raise ConformalError(
            f"The config contradicts the calibration of run '{run_id}': {'; '.join(differences)}. "
            "Restore those settings, or calibrate again."
        )
    # A model may have moved; its hash, not its path, says whether it is the same.
    moved = {
        role: given.model_copy(update={"features": given.features or source.features})
        for role, source in stored.roles.items()
        if isinstance(given := getattr(config, role), ModelRef) and isinstance(source, ModelRef)
    }
    spec = stored.replace(
        **{name: getattr(config, name) for name in _FREE},
        **moved,
        derive=stored.defining_derive | config.derive,
    )
    models = load_models(job.spark, spec, record.model_hashes) if with_models else {}
    _check_features(models, stored, record)

    table = job.store.read("thresholds", run_id)
    if table is None:
        raise half_written("calibrate", run_id)
    thresholds = Thresholds.of(table.where(table.calibration_id == record.calibration_id))
    if thresholds.rows != record.n_written:
        raise half_written("calibrate", run_id)
    return Calibration(spec, record.calibration_id, dict(record.key_types), thresholds, models)


def _comparable(value: Any) -> Any:
    if isinstance(value, ModelRef):
        return ModelRef
    if isinstance(value, tuple):
        return tuple(map(_comparable, value))
    return value.casefold() if isinstance(value, str) else value


def _contradictions(config: Config, stored: Spec) -> Iterator[str]:
    for name in (*DEFINING, *stored.roles):
        ours, theirs = getattr(config, name), getattr(stored, name)
        if name in config.model_fields_set and _comparable(ours) != _comparable(theirs):
            shown = [spec.model_dump(mode="json")[name] for spec in (config, stored)]
            yield f"{name} is {shown[0]}, but was {shown[1]}"
    for name, expression in stored.defining_derive.items():
        if config.derive.get(name, expression).strip() != expression.strip():
            yield f"derive.{name} was {expression}"


def _check_features(models: dict[str, Model], stored: Spec, record: Row) -> None:
    for role, model in models.items():
        if model.features != (calibrated := getattr(stored, role).features):
            raise ConformalError(
                f"Run '{record[RUN]}' calibrated the {role} model on {listed(calibrated)}, not on "
                f"{listed(model.features)}. Restore its `features`, or calibrate again."
            )
