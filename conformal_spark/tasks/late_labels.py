"""Audit the intervals that a run issued, without scoring again."""

from pyspark.sql import DataFrame

from conformal_spark.audit.gate import Outcome
from conformal_spark.audit.labels import with_labels
from conformal_spark.errors import ConformalError
from conformal_spark.inputs.needs import Needs
from conformal_spark.settings.names import folded
from conformal_spark.spark import columns
from conformal_spark.spark.frames import sql_name
from conformal_spark.store.history import newest
from conformal_spark.tasks.evaluate import evaluate
from conformal_spark.tasks.independence import Independence
from conformal_spark.tasks.job import Job
from conformal_spark.tasks.stored import InUse, choose_calibration, load_calibration


def read_labels(job: Job, scored: DataFrame | None, apart: Independence) -> DataFrame:
    """The labels, with keys of the scored rows' types. Those rows must be new to the fit."""
    assert job.config.inputs.labels
    key = job.config.inputs.labels.key
    kinds = {}
    for name in key:
        if scored is not None and columns.has_column(scored, name):
            kinds[folded(name)] = columns.key_kind(
                scored.select(columns.carried(scored, name)), name
            )
    labels = job.read("labels", Needs(numbers=[job.config.label], keys=key, settled=kinds))
    job.refuse_overlaps({"labels": labels})
    columns.check_key_kinds(labels, kinds, "the intervals")
    if scored is not None:
        apart.check_late(scored, labels, key)
    return labels


def evaluate_stored_run(job: Job, pinned: str | None) -> Outcome:
    scored = job.history.finished("score")
    if (record := scored.get(job.run_id)) is None:
        last = f" The last scored run is '{newest(scored)}'." if scored else ""
        raise ConformalError(
            f"Run '{job.run_id}' has issued no intervals to match the labels to, or was "
            f"calibrated again since. Pass the --run-id of a finished `score`.{last}"
        )
    made = choose_calibration(job, pinned, audits_only=True)
    in_use = load_calibration(job, made, is_pinned=True, with_models=False)
    # A catalog table also has the columns of other runs.
    issued = job.history.rows_of(record).select(*map(sql_name, record.column_types))
    apart = Independence(job)
    apart.use_stored("calibration", made)
    apart.use_stored("scoring", record)
    labels = read_labels(job, issued, apart)
    return evaluate_late(job, issued, labels, in_use, apart, is_first_audit=False)


def evaluate_late(
    job: Job,
    issued: DataFrame,
    labels: DataFrame,
    in_use: InUse,
    apart: Independence,
    is_first_audit: bool,
) -> Outcome:
    assert job.config.inputs.labels
    labelled = with_labels(issued, labels, job.config.inputs.labels.key, in_use.calibration.spec)
    return evaluate(job, labelled, in_use, apart.doubts, is_first_audit)
