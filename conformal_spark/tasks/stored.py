"""Choose and load a stored calibration, and hold the config to it."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import Row

from conformal_spark.errors import ConformalError
from conformal_spark.models.loading import load_models
from conformal_spark.settings import run_ids
from conformal_spark.settings.names import folded
from conformal_spark.spark.model_files import SparkModelFiles
from conformal_spark.store.history import stored_spec
from conformal_spark.store.models import calibrated_models
from conformal_spark.store.tables import RUN
from conformal_spark.tasks.contract import check_features, contradictions, given_model
from conformal_spark.tasks.job import Job
from conformal_spark.thresholds.fitted import Fitted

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
    if differences := list(contradictions(config, stored, is_pinned)):
        pin = "" if is_pinned else ", leave them out and pin it with --calibration"
        raise ConformalError(
            f"The config contradicts the calibration of run '{run_id}': {'; '.join(differences)}. "
            f"Give the config that run's settings{pin}, or calibrate again."
        )
    # A model may have moved; its hash, not its path, says whether it is the same.
    moved = {
        role: source.but(model=given.model, trusted=given.trusted)
        for role, source in stored.model_roles.items()
        if (given := given_model(config, stored, role))
    }
    learned = {name: stored.bins[name] for name, bins in config.bins.items() if bins.count}
    given_names = set(map(folded, config.bins))
    omitted = {n: bins for n, bins in stored.defining_bins.items() if folded(n) not in given_names}
    spec = stored.with_roles(moved).replace(
        **{name: getattr(config, name) for name in _FREE},
        derive=stored.defining_derive | config.derive,
        bins=omitted | config.bins | learned,
    )
    models = {}
    if with_models:
        models = load_models(SparkModelFiles(job.spark), spec, calibrated_models(job.store, record))
    check_features(models, config, stored, run_id)
    calibration = Fitted.restored(spec, record.asDict(), job.history.rows_of(record), models)
    return InUse(calibration, run_id, _age_days(job, run_id), record.empty_texts or ())


def _age_days(job: Job, calibration_run: str) -> float:
    """By the run ids where they are dates, so that a backfill is judged as on its day."""
    made, used = run_ids.moment(calibration_run), run_ids.moment(job.run_id)
    start = made.timestamp() if made else job.history.calibrated_at[calibration_run]
    end = used.timestamp() if made and used else time.time()
    return max(end - start, 0) / 86_400
