from conformal_spark.errors import ConformalError
from conformal_spark.report.html import render_report
from conformal_spark.settings import run_ids
from conformal_spark.spark.files import write_file
from conformal_spark.store.history import half_written, newest, stored_spec
from conformal_spark.store.tables import RUN
from conformal_spark.tasks.job import Job

MOST_RUNS = 60


def report(job: Job, run_id: str | None, html: str) -> None:
    """Reads only the aggregate tables."""
    evaluated = job.history.finished("evaluate")
    run_id = run_id or (newest(evaluated) if evaluated else "")
    if run_id not in evaluated:
        last = f", or choose one that is: the last is '{newest(evaluated)}'" if evaluated else ""
        raise ConformalError(
            f"{job.store.name} has no evaluated run{f' {run_id!r}' if run_id else ''}; repeating "
            f"calibrate or score voids a run's audit. Run `conformal-spark evaluate` first{last}."
        )
    record, store = evaluated[run_id], job.store
    coverage, every_run = job.history.rows_of(record), store.read("coverage")
    assert every_run is not None
    discoveries = store.read("discoveries", run_id)
    if record.n_discoveries not in (None, discoveries.count() if discoveries else 0):
        raise half_written("evaluate", run_id)
    in_order = sorted(evaluated, key=run_ids.order)
    recent = in_order[: in_order.index(run_id) + 1][-MOST_RUNS:]
    made = job.history.finished("calibrate").get(record.calibration_run)
    is_stored = made is not None and made.calibration_id == record.calibration_id
    page = render_report(
        stored_spec(record),
        record,
        coverage=coverage,
        history=every_run.where(every_run[RUN].isin(recent)),
        thresholds=job.history.rows_of(made) if made and is_stored else None,
        discoveries=discoveries,
    )
    write_file(job.spark, html, page.encode())
    job.summaries.append(f"Wrote the report on run {run_id} to {html}")
