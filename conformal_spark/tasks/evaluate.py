from pyspark.sql import DataFrame

from conformal_spark.core import columns
from conformal_spark.core.calibration import Calibration
from conformal_spark.core.frames import local_frame, sql_name
from conformal_spark.core.labels import with_labels
from conformal_spark.errors import ConformalError
from conformal_spark.io.history import half_written
from conformal_spark.io.sources import Needs
from conformal_spark.io.tables import ddl
from conformal_spark.report.highlights import Highlights
from conformal_spark.report.terminal import coverage_summary
from conformal_spark.tasks.job import Job, now
from conformal_spark.tasks.stored import load_calibration

NOTHING_TO_EVALUATE = (
    "The evaluation input has no rows with a label and usable predictions. "
    "Check its path or table, and `where`."
)


def evaluate(job: Job, issued: DataFrame, calibration: Calibration, calibration_run: str) -> bool:
    """Audit labelled intervals. True if the gate passes."""
    started, gate, spec = now(), job.config.gate, calibration.spec
    is_late = job.config.inputs.labels is not None
    if spec.discover:
        issued = issued.localCheckpoint(eager=False)  # Two audits, one scan and one model run.
    coverage = job.draft("coverage", calibration.coverage_of(issued, gate.tolerance))
    highlights = Highlights.of(coverage)
    overall = highlights.overall[0] if highlights.overall else None
    if overall is None or not (overall.n or is_late):
        raise ConformalError(NOTHING_TO_EVALUATE)
    discoveries = None
    if spec.discover:
        found = job.draft("discoveries", calibration.discoveries_of(issued, gate.tolerance))
        discoveries = found.orderBy("p_value").collect()
    elif job.run_id in job.store.run_ids("discoveries"):
        job.draft("discoveries", local_frame(job.spark, [], ddl("discoveries")))

    failing = {"guaranteed": highlights.under_guaranteed, "any": highlights.under, "never": 0}
    failed = failing[gate.fail_on] > 0
    job.summaries.append(
        coverage_summary(highlights, discoveries, job.run_id, gate.fail_on, failed)
    )
    job.record(
        "evaluate",
        calibration,
        calibration_run,
        input_hash=job.input_hash("labels" if is_late else "evaluation"),
        n_rows=overall.n + overall.n_no_interval + overall.n_unlabelled,
        n_invalid=overall.n_no_interval,
        n_written=highlights.rows,
        gate_failed=failed,
        started_at=started,
    )
    return not failed


def evaluate_late_labels(job: Job, pinned: str | None) -> bool:
    """Audit the intervals that this run issued, without scoring again."""
    scored = job.history.finished("score")
    if (record := scored.get(job.run_id)) is None:
        newest = f" The newest scored run is '{max(scored)}'." if scored else ""
        raise ConformalError(
            f"Run '{job.run_id}' has issued no intervals to match the labels to. "
            f"Pass the --run-id of a finished `score`.{newest}"
        )
    made = job.history.calibration_for(job.run_id, pinned or record.calibration_run)
    if made.calibration_id != record.calibration_id:
        raise ConformalError(
            f"Run '{job.run_id}' was scored with calibration {record.calibration_id}, but run "
            f"'{made.calibration_run}' now holds another. Leave out --calibration, restore that "
            "calibration from its data, or score again."
        )
    calibration = load_calibration(job, made, with_models=False)
    issued = job.store.read("intervals", job.run_id)
    if issued is None or [row[0] for row in issued.select("calibration_id").take(1)] != [
        calibration.id
    ]:
        raise half_written("score", job.run_id)
    # A catalog table also has the columns of other runs.
    issued = issued.select(*map(sql_name, record.column_types))

    key = job.config.inputs.labels.key if job.config.inputs.labels else ()
    kinds = {name: columns.key_kind(issued, name) for name in key}
    labels = job.read("labels", Needs(numbers=[calibration.spec.label], keys=key, kinds=kinds))
    job.refuse_overlaps({"labels": labels})
    labelled = with_labels(issued, labels, key, calibration.spec)
    return evaluate(job, labelled, calibration, record.calibration_run)
