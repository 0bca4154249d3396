from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from pyspark.sql import Column, DataFrame

from conformal_spark.audit.gate import Outcome, unbounded_failures, unfamiliar_failures
from conformal_spark.errors import ConformalError
from conformal_spark.report.terminal import scoring_summary
from conformal_spark.settings import run_ids
from conformal_spark.settings.names import folded
from conformal_spark.spark import columns
from conformal_spark.store.tables import RUN
from conformal_spark.tasks.job import Job
from conformal_spark.tasks.stored import InUse
from conformal_spark.thresholds.fitted import Fitted
from conformal_spark.thresholds.groups import groups_of_intervals
from conformal_spark.thresholds.unusable import (
    check_band_order,
    check_invalid_groups,
    check_invalid_share,
    may_spoil_a_group,
)


def score(
    job: Job, rows: DataFrame, in_use: InUse, stored_types: Mapping[str, str]
) -> tuple[DataFrame, Outcome]:
    """Write the intervals, and return them as written, with the gate's outcome."""
    started, calibration = run_ids.now(), in_use.calibration
    spec = calibration.spec
    intervals = _with_stored_types(calibration.transform(rows), stored_types)
    columns.refuse_existing(intervals.columns, [RUN])
    # A model is tied to its role by its hash, but two columns can change places.
    if spec.method == "cqr" and not calibration.models:
        frame = calibration.context.reproduced(rows, spec, ())
        bands = (value.alias(role) for role, value in columns.roles(frame, spec).items())
        check_band_order(frame.select(*bands), spec, "scoring")
    audit = job.history.finished("evaluate").get(job.run_id)
    if job.run_id in job.history.finished("score") or (
        audit and audit.calibration_id != calibration.id
    ):
        job.void("evaluate")
    written = job.draft("intervals", intervals)
    statuses = _count_statuses(written, spec.answer_columns[spec.strictest]["status"])
    total, invalid = statuses.total(), statuses["invalid_input"]

    @cache
    def groups() -> DataFrame:
        return groups_of_intervals(_with_groups(written, rows, calibration), spec)

    check_invalid_share(invalid, total, spec, "scoring")
    if may_spoil_a_group(invalid, spec):
        check_invalid_groups(groups(), spec, "scoring")
    usable, unbounded = total - invalid, statuses["small_group"] + statuses["unseen_group"]
    gate = job.config.gate
    failures = unbounded_failures(calibration, gate, usable, unbounded, statuses["pooled"], groups)
    failures += unfamiliar_failures(calibration, gate, rows, total)
    if gate.max_age_days is not None and in_use.age_days > gate.max_age_days:
        failures.append(
            f"The calibration is older than `gate.max_age_days`, {gate.max_age_days:g}. "
            "Calibrate again."
        )
    outcome = Outcome(failures, ["Most rows have no bounded interval."] * (2 * unbounded > usable))
    job.summaries.append(
        scoring_summary(statuses, job.run_id, spec, in_use.run_id, in_use.age_days, outcome)
    )
    job.record(
        "score",
        "scoring",
        calibration,
        in_use.run_id,
        n_rows=total,
        n_invalid=invalid,
        n_written=total,
        column_types=dict(intervals.dtypes),
        gate=outcome.name,
        gate_failed=bool(failures),
        started_at=started,
    )
    return written, outcome


def _with_stored_types(intervals: DataFrame, stored: Mapping[str, str]) -> DataFrame:
    """All runs share one table, so a column keeps its first type. Until it has one, it waits."""
    changed: dict[str, Column] = {}
    for name, kind in intervals.dtypes:
        wanted = stored.get(folded(name), kind)
        if wanted == "void":
            intervals = intervals.drop(name)
        elif kind == "void":
            changed[name] = columns.column(intervals, name).cast(wanted)
        elif kind != wanted:
            refusal = _changed_type(name, kind, wanted)
            if not {columns.kind_of(kind), columns.kind_of(wanted)} <= {"bigint", "double"}:
                raise refusal
            changed[name] = columns.exactly(intervals, name, wanted, str(refusal))
    return intervals.withColumns(changed) if changed else intervals


def _changed_type(name: str, kind: str, stored: str) -> ConformalError:
    return ConformalError(
        f"Column '{name}' is {kind} now but {stored} in the stored intervals. If its values fit "
        "that type, convert them with `types` on the input. Otherwise leave it out of `keep`, or "
        "choose a new output."
    )


def _with_groups(written: DataFrame, rows: DataFrame, calibration: Fitted) -> DataFrame:
    """If `keep` leaves out a group column, the input is read again."""
    spec = calibration.spec
    if all(columns.has_column(written, name) for name in spec.group_columns):
        return written
    return replace(calibration, spec=spec.replace(keep=spec.group_columns)).transform(rows)


def _count_statuses(written: DataFrame, status: str) -> Counter[str]:
    """File statistics skip the parts that are all `ok`, so this reads next to nothing."""
    others = written.where(f"{status} != 'ok'").groupBy(status).count()
    found = others.union(written.selectExpr("'all'", "count(*)")).collect()
    counts = Counter({row[0]: row[1] for row in found})
    total = counts.pop("all")
    counts["ok"] = total - counts.total()
    return +counts
