"""Save and load a calibration outside a command, in the job's own stored form."""

from pyspark.sql import SparkSession

from conformal_spark.models.loading import load_models
from conformal_spark.settings import run_ids
from conformal_spark.settings.job import Config, Output
from conformal_spark.spark.model_files import SparkModelFiles
from conformal_spark.store.history import History, stored_spec
from conformal_spark.store.models import calibrated_models
from conformal_spark.store.opening import open_store
from conformal_spark.tasks.calibrate import draft_calibration
from conformal_spark.tasks.job import Job
from conformal_spark.thresholds.fitted import Fitted


def save_fitted(fitted: Fitted, output: Output, run_id: str | None) -> str:
    """Returns the run id."""
    config = Config(**fitted.spec.model_dump(), output=output)
    job = Job(fitted.stored.table.sparkSession, config, run_id)
    with job.publishing():
        draft_calibration(job, fitted, read=None, started_at=run_ids.now())
    return job.run_id


def load_fitted(spark: SparkSession, output: Output, run_id: str | None) -> Fitted:
    """With a copy of the thresholds, which outlives a later change to the output."""
    store = open_store(spark, output)
    history = History(store)
    if run_id is None:
        record = history.newest_calibration()
    else:
        record = history.pinned_calibration(run_ids.checked(run_id))
    spec = stored_spec(record)
    models = load_models(SparkModelFiles(spark), spec, calibrated_models(store, record))
    return Fitted.restored(spec, record.asDict(), history.rows_of(record).localCheckpoint(), models)
