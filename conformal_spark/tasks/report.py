from conformal_spark.errors import ConformalError
from conformal_spark.io.files import write_file
from conformal_spark.io.history import half_written
from conformal_spark.io.tables import RUN
from conformal_spark.report.html import render_report
from conformal_spark.tasks.job import Job
from conformal_spark.tasks.stored import stored_spec

MOST_RUNS = 60


def report(job: Job, run_id: str | None, html: str) -> None:
    """Reads only the aggregate tables."""
    evaluated = job.history.finished("evaluate")
    run_id = run_id or max(evaluated, default="")
    if run_id not in evaluated:
        newest = f", or choose one that is: the newest is '{max(evaluated)}'" if evaluated else ""
        raise ConformalError(
            f"{job.store.name} has no evaluated run{f' {run_id!r}' if run_id else ''}. "
            f"Run `conformal-spark evaluate` first{newest}."
        )
    record, store = evaluated[run_id], job.store
    coverage = store.read("coverage")
    if coverage is None or run_id not in store.run_ids("coverage"):
        raise half_written("evaluate", run_id)
    recent = sorted(run for run in evaluated if run <= run_id)[-MOST_RUNS:]
    made = job.history.finished("calibrate").get(record.calibration_run)
    still_stored = made is not None and made.calibration_id == record.calibration_id
    page = render_report(
        stored_spec(record),
        record,
        coverage=coverage.where(coverage[RUN] == run_id),
        history=coverage.where(coverage[RUN].isin(recent)),
        thresholds=store.read("thresholds", record.calibration_run) if still_stored else None,
        discoveries=store.read("discoveries", run_id),
    )
    write_file(job.spark, html, page.encode())
    job.summaries.append(f"Wrote the report on run {run_id} to {html}")
