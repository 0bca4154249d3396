from collections.abc import Mapping

from pyspark.sql import DataFrame

from conformal_spark.core.calibration import Calibration
from conformal_spark.core.fitting import row_counts
from conformal_spark.core.model import Model
from conformal_spark.report.terminal import calibration_summary
from conformal_spark.tasks.job import Job, feature_kinds, now


def calibrate(job: Job, rows: DataFrame, models: Mapping[str, Model]) -> Calibration:
    started = now()
    is_text = job.source("calibration").file_format in ("csv", "json")
    calibration = Calibration.fit(rows, job.config.spec, models, cache=is_text)
    written = job.draft("thresholds", calibration.thresholds)
    job.summaries.append(calibration_summary(calibration, written, job.run_id))
    usable, excluded = row_counts(calibration.stored, calibration.spec)
    job.record(
        "calibrate",
        calibration,
        job.run_id,
        input_hash=job.input_hash("calibration"),
        n_rows=usable + excluded,
        n_invalid=excluded,
        n_written=calibration.stored.rows,
        column_types=feature_kinds(rows, calibration.spec, models),
        started_at=started,
    )
    return calibration
