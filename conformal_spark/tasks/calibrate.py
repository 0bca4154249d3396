from collections.abc import Mapping

from pyspark.sql import DataFrame

from conformal_spark import run_ids
from conformal_spark.core.calibration import Calibration
from conformal_spark.core.fitting import row_counts
from conformal_spark.core.model import Model
from conformal_spark.io.lost_in_text import with_empty_text
from conformal_spark.io.needs import underived
from conformal_spark.io.row_sample import RowSample
from conformal_spark.report.terminal import calibration_summary
from conformal_spark.tasks.job import Job
from conformal_spark.tasks.stored import InUse


def calibrate(job: Job, rows: DataFrame, models: Mapping[str, Model]) -> InUse:
    started = run_ids.now()
    is_text = job.source("calibration").file_format in ("csv", "json")
    calibration = Calibration.fit(rows, job.config.spec, models, cache=is_text)
    if job.run_id in job.history.finished("calibrate"):
        job.void("evaluate")
        job.void("score")
    written = job.draft("thresholds", calibration.thresholds)
    job.summaries.append(calibration_summary(calibration, written, job.run_id))
    usable, excluded = row_counts(calibration.stored, calibration.spec)
    read = underived(calibration.spec, calibration.context.column_names)
    empty_texts = with_empty_text(rows, read, job.source("calibration"))
    spec = calibration.spec
    numbers = [spec.label, *(name for name in spec.roles.values() if isinstance(name, str))]
    sample = RowSample.of(
        job.selection("calibration"), numbers, list(spec.model_features), usable + excluded
    )
    job.record(
        "calibrate",
        "calibration",
        calibration,
        job.run_id,
        n_rows=usable + excluded,
        n_invalid=excluded,
        n_written=calibration.stored.rows,
        empty_texts=empty_texts,
        row_sample=sample.to_json(),
        started_at=started,
    )
    return InUse(calibration, job.run_id, age_days=0, empty_texts=empty_texts)
