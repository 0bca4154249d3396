"""Choose and load a stored calibration, and hold the config to it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyspark.sql import Row

from conformal_spark.errors import ConformalError, listed
from conformal_spark.models.base import Model
from conformal_spark.models.loading import load_models
from conformal_spark.settings import run_ids
from conformal_spark.settings.job import Config
from conformal_spark.settings.names import folded
from conformal_spark.settings.roles import ModelRef
from conformal_spark.settings.spec import Spec
from conformal_spark.spark.files import model_reader
from conformal_spark.store.history import stored_spec
from conformal_spark.store.tables import RUN
from conformal_spark.tasks.job import Job
from conformal_spark.thresholds.fitted import DEFINING, Fitted

_FREE = ("segments", "discover", "max_invalid_share", "keep", "engine")


class InUse(NamedTuple):
    """A calibration, as a later step of a run knows it."""

    calibration: Fitted
    run_id: str
    age_days: float
    empty_texts: Sequence[str]


def choose_calibration(job: Job, pinned: str | None, audits_only: bool) -> Row:
    """An audit of a scored run is about the calibration that scored it."""
    history = job.history
    scored = history.finished("score").get(job.run_id) if audits_only else None
    if pinned is not None:
        record = history.pinned_calibration(run_ids.checked(pinned))
    elif scored:
        record = history.pinned_calibration(scored.calibration_run)
    else:
        record = history.calibration_for(job.run_id, job.is_run_id_given)
    if scored and record.calibration_id != scored.calibration_id:
        remedy = "Leave out --calibration" if pinned else "Restore that calibration from its data"
        raise ConformalError(
            f"Run '{job.run_id}' was scored with calibration {scored.calibration_id}, but run "
            f"'{record[RUN]}' holds another. {remedy}, score again, or evaluate under another "
            "run id."
        )
    return record


def load_calibration(job: Job, record: Row, is_pinned: bool, with_models: bool = True) -> InUse:
    """A setting that the config omits means its default, unless the calibration is pinned."""
    run_id, stored, config = record[RUN], stored_spec(record), job.config
    if differences := list(_contradictions(config, stored, is_pinned)):
        pin = "" if is_pinned else ", leave them out and pin it with --calibration"
        raise ConformalError(
            f"The config contradicts the calibration of run '{run_id}': {'; '.join(differences)}. "
            f"Give the config that run's settings{pin}, or calibrate again."
        )
    # A model may have moved; its hash, not its path, says whether it is the same.
    moved = {
        role: given.model_copy(update={"features": source.features})
        for role, source in stored.roles.items()
        if isinstance(given := getattr(config, role), ModelRef) and isinstance(source, ModelRef)
    }
    spec = stored.replace(
        **{name: getattr(config, name) for name in _FREE},
        **moved,
        derive=stored.defining_derive | config.derive,
    )
    models = load_models(model_reader(job.spark), spec, record.model_hashes) if with_models else {}
    _check_features(models, config, run_id)
    calibration = Fitted.restored(spec, record.asDict(), job.history.rows_of(record), models)
    return InUse(calibration, run_id, _age_days(job, run_id), record.empty_texts or ())


def _age_days(job: Job, calibration_run: str) -> float:
    """By the run ids where they are dates, so that a backfill is judged as on its day."""
    made, used = run_ids.moment(calibration_run), run_ids.moment(job.run_id)
    start = made.timestamp() if made else job.history.calibrated_at[calibration_run]
    end = used.timestamp() if made and used else time.time()
    return max(end - start, 0) / 86_400


def _comparable(value: Any) -> Any:
    if isinstance(value, ModelRef):
        return ModelRef
    if isinstance(value, tuple):
        return tuple(map(_comparable, value))
    return folded(value) if isinstance(value, str) else value


def _contradictions(config: Config, stored: Spec, is_pinned: bool) -> Iterator[str]:
    for name in (*DEFINING, *stored.roles):
        is_set = name in config.model_fields_set
        ours, theirs = getattr(config, name), getattr(stored, name)
        if (is_set or not is_pinned) and _comparable(ours) != _comparable(theirs):
            shown = [spec.model_dump(mode="json")[name] for spec in (config, stored)]
            yield f"{name} is {shown[0]}{'' if is_set else ' (the default)'}, but was {shown[1]}"
    for name, expression in stored.defining_derive.items():
        if config.derive.get(name, expression if is_pinned else "").strip() != expression.strip():
            yield f"derive.{name} was {expression}"
    # A new entry would stand in for a column that the calibration read from its input.
    added = stored.replace(derive=stored.derive | config.derive).defining_derive
    for name in added.keys() - stored.defining_derive.keys():
        yield f"{name} is derived, but was a column of the input"


def _check_features(models: Mapping[str, Model], config: Config, run_id: str) -> None:
    for role, model in models.items():
        given = getattr(config, role).features or (() if model.by_name else config.features)
        arrange = sorted if model.by_name else list
        if given and arrange(map(folded, given)) != arrange(map(folded, model.features)):
            raise ConformalError(
                f"Run '{run_id}' calibrated the {role} model on {listed(model.features)}, not on "
                f"{listed(given)}. Restore its `features`, or calibrate again."
            )
