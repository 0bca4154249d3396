from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pyspark.sql import DataFrame

from conformal_spark.inputs.lost_in_text import with_empty_text
from conformal_spark.inputs.needs import needs_of, underived
from conformal_spark.inputs.row_sample import RowSample
from conformal_spark.inputs.text_types import named
from conformal_spark.models.base import Model, training_records
from conformal_spark.models.loading import resolved, stored_payloads
from conformal_spark.report.terminal import calibration_summary
from conformal_spark.settings import run_ids
from conformal_spark.settings.job import Source
from conformal_spark.settings.names import mentions
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.store.models import as_rows
from conformal_spark.tasks.job import Job
from conformal_spark.tasks.stored import InUse
from conformal_spark.thresholds.familiar import to_json
from conformal_spark.thresholds.fitted import Fitted
from conformal_spark.thresholds.fitting import row_counts


def calibrate(job: Job, rows: DataFrame, models: Mapping[str, Model]) -> InUse:
    started, source = run_ids.now(), job.source("calibration")
    spec = resolved(job.config.spec, models)
    with _parsed_once(rows, source, spec) as rows:
        calibration = Fitted.fit(rows, spec, models)
        needs = needs_of(spec, labelled=True)
        sample = RowSample.of(rows, [*needs.numbers, *needs.values], calibration.rows_read)
        read = underived(spec, calibration.context.column_names)
        empty_texts = with_empty_text(rows, read, source)
    facts = {"empty_texts": empty_texts, "row_sample": sample.to_json(), "started_at": started}
    written = draft_calibration(job, calibration, "calibration", **facts)
    job.summaries.append(calibration_summary(calibration, written, job.run_id))
    return InUse(calibration, job.run_id, age_days=0, empty_texts=empty_texts)


def draft_calibration(job: Job, fitted: Fitted, read: str | None, **facts: Any) -> DataFrame:
    """Draft the thresholds and their record, and return the thresholds as written."""
    if job.run_id in job.history.finished("calibrate"):
        job.void("evaluate")
        job.void("score")
    written = job.draft("thresholds", fitted.thresholds)
    if payloads := stored_payloads(fitted.models):
        job.draft("stored_models", as_rows(job.spark, fitted.id, payloads))
    else:
        job.clear("stored_models")
    _, excluded = row_counts(fitted.stored, fitted.spec)
    counts = {"n_rows": fitted.rows_read, "n_invalid": excluded, "n_written": fitted.stored.rows}
    facts["trained_on"] = training_records(fitted.models)
    facts["familiar_values"] = to_json(fitted.familiar)
    job.record("calibrate", read, fitted, job.run_id, **counts, **facts)
    return written


@contextmanager
def _parsed_once(rows: DataFrame, source: Source, spec: Spec) -> Iterator[DataFrame]:
    """Text is slow to read, so keep the columns that the step reads several times."""
    if source.file_format not in ("csv", "json"):
        yield rows
        return
    required = named(rows, [*needs_of(spec, labelled=True).required, *spec.derive])
    sql = " ".join(spec.derive.values())
    kept = (name for name in rows.columns if name in required or mentions(sql, name))
    cached = rows.select(*(columns.column(rows, name) for name in kept)).persist()
    try:
        cached.count()  # in parallel, before the probe reads from a single task
        yield cached
    finally:
        cached.unpersist()
