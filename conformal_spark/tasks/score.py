from pyspark.sql import DataFrame

from conformal_spark.core import columns
from conformal_spark.core.calibration import Calibration
from conformal_spark.core.fitting import check_invalid_share
from conformal_spark.io.tables import RUN
from conformal_spark.report.terminal import scoring_summary
from conformal_spark.tasks.job import Job, now


def score(job: Job, rows: DataFrame, calibration: Calibration, calibration_run: str) -> DataFrame:
    """Write the intervals, and return them as written."""
    started, spec = now(), calibration.spec
    intervals = calibration.transform(rows)
    columns.refuse_existing(intervals, [RUN])
    job.history.refuse_changed_types(job.run_id, dict(intervals.dtypes))
    written = job.draft("intervals", intervals)
    statuses = _count_statuses(written, f"interval_status{spec.suffixes[spec.strictest]}")
    total, invalid = sum(statuses.values()), statuses.get("invalid_input", 0)
    check_invalid_share(invalid, total, spec, "scoring")
    job.summaries.append(scoring_summary(statuses, job.run_id, calibration_run))
    job.record(
        "score",
        calibration,
        calibration_run,
        input_hash=job.input_hash("scoring"),
        n_rows=total,
        n_invalid=invalid,
        n_written=total,
        column_types=dict(intervals.dtypes),
        started_at=started,
    )
    return written


def _count_statuses(written: DataFrame, status: str) -> dict[str, int]:
    """File statistics skip the parts that are all `ok`, so this reads next to nothing."""
    others = written.where(f"{status} != 'ok'").groupBy(status).count()
    found = others.union(written.selectExpr("'all'", "count(*)")).collect()
    counts: dict[str, int] = {row[0]: row[1] for row in found}
    total = counts.pop("all")
    counts["ok"] = total - sum(counts.values())
    return {name: count for name, count in counts.items() if count}
