from collections.abc import Sequence
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.audit.auditing import coverage_of, discoveries_of
from conformal_spark.audit.gate import Outcome, unbounded_failures
from conformal_spark.errors import ConformalError
from conformal_spark.report.highlights import Highlights
from conformal_spark.report.terminal import coverage_summary, kept_audit_summary
from conformal_spark.settings import run_ids
from conformal_spark.settings.job import Gate
from conformal_spark.tasks.job import Job
from conformal_spark.tasks.stored import InUse
from conformal_spark.thresholds.fitted import Fitted
from conformal_spark.thresholds.groups import groups_of_coverage
from conformal_spark.thresholds.table import POOL_SEGMENT

NOTHING_TO_EVALUATE = (
    "The evaluation input has no rows with a label and usable predictions. "
    "Check its path or table, and `where`."
)


def evaluate(
    job: Job, issued: DataFrame, in_use: InUse, doubts: Sequence[str], is_first_audit: bool
) -> Outcome:
    """Audit labelled intervals. `doubts` are known reasons why the gate cannot pass."""
    started, gate, calibration = run_ids.now(), job.config.gate, in_use.calibration
    spec, is_late = calibration.spec, job.config.inputs.labels is not None
    if spec.discover:
        issued = issued.localCheckpoint(eager=False)  # Two audits, one scan and one model run.
    coverage = coverage_of(calibration, issued, gate.tolerance)
    highlights = Highlights.of(coverage)
    overall = highlights.overall[0] if highlights.overall else None
    if overall is None or not (overall.n or is_late):
        raise ConformalError(NOTHING_TO_EVALUATE)
    on_coverage = _judge_coverage(highlights, gate, spec.tails)
    outcome = Outcome(
        [*on_coverage.failures, *_other_failures(coverage, highlights, calibration, gate)],
        [*on_coverage.doubts, *doubts],
    )
    earlier = None if is_first_audit else job.history.finished("evaluate").get(job.run_id)
    is_under = on_coverage.failures or highlights.under_guaranteed
    if earlier and earlier.calibration_id == calibration.id and outcome.doubts and not is_under:
        # Missing labels or doubtful rows must not wash out what an earlier audit has shown.
        before = Highlights.of(job.history.rows_of(earlier))
        if overall.n_bounded < before.overall[0].n_bounded or (doubts and before.under_guaranteed):
            was = before.stored_outcome(earlier)
            job.summaries.append(kept_audit_summary(job.run_id, before.overall[0], was, outcome))
            return Outcome(outcome.failures or ["The earlier audit failed."] * earlier.gate_failed)

    job.draft("coverage", coverage)
    discoveries = None
    if spec.discover:
        found = job.draft("discoveries", discoveries_of(calibration, issued, gate.tolerance))
        discoveries = found.orderBy("p_value").collect()
    else:
        job.clear("discoveries")
    job.summaries.append(
        coverage_summary(highlights, discoveries, job.run_id, gate.fail_on, outcome)
    )
    job.record(
        "evaluate",
        "labels" if is_late else "evaluation",
        calibration,
        in_use.run_id,
        n_rows=overall.n + overall.n_no_interval + overall.n_unlabelled,
        n_invalid=overall.n_no_interval,
        n_written=highlights.rows,
        n_discoveries=len(discoveries or ()),
        gate=outcome.name,
        gate_failed=bool(outcome.failures),
        started_at=started,
    )
    return outcome


def _judge_coverage(highlights: Highlights, gate: Gate, tails: str) -> Outcome:
    counted = {"guaranteed": highlights.under_guaranteed, "any": highlights.under, "never": 0}
    if counted[gate.fail_on]:
        one_side = ", or one side misses more than alpha/2 (see n_below and n_above in `coverage`)"
        return Outcome(failures=[f"Coverage is under its target{one_side * (tails == 'equal')}."])
    return Outcome(doubts=highlights.doubts)


def _other_failures(
    coverage: DataFrame, highlights: Highlights, calibration: Fitted, gate: Gate
) -> list[str]:
    spec, strictest = calibration.spec, highlights.overall[-1]
    pooled = 0
    if spec.small_groups == "pool":
        is_pool = (F.col("segment") == POOL_SEGMENT) & F.col("group_key").isNull()
        pooled = coverage.where(is_pool).agg(F.max("n")).collect()[0][0] or 0
    groups = partial(groups_of_coverage, coverage, spec)
    failures = unbounded_failures(
        calibration, gate, strictest.n, strictest.n_unbounded, pooled, groups
    )
    rows = strictest.n + strictest.n_unlabelled
    if strictest.n < gate.min_labelled_share * rows:
        failures.append(
            f"Only {strictest.n / rows:.1%} of the rows have a label; `gate.min_labelled_share` "
            f"is {gate.min_labelled_share:g}. Evaluate again when more have come."
        )
    return failures
