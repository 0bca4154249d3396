"""The summaries that go to stdout."""

import io
from collections.abc import Iterable, Mapping, Sequence

from pyspark.sql import DataFrame, Row
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from conformal_spark.audit.gate import Outcome
from conformal_spark.errors import printable
from conformal_spark.report.highlights import MOST_SEGMENTS, Highlights
from conformal_spark.report.weak_groups import WeakGroups
from conformal_spark.report.wording import (
    DISCOVERY_ADVICE,
    amount,
    chance,
    gate_word,
    levels,
    percent,
    promise,
    segment_name,
    target,
)
from conformal_spark.rules.stability import stable_rows
from conformal_spark.settings.spec import Spec
from conformal_spark.thresholds.diagnostics import POOR_SCALE_RATIO
from conformal_spark.thresholds.fitted import Fitted
from conformal_spark.thresholds.fitting import row_counts


def table_of(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A heading that starts with > is right-aligned."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(
            Text(heading.lstrip(">")), justify="right" if heading[0] == ">" else "left"
        )
    for row in rows:
        table.add_row(*map(Text, row))
    text = io.StringIO()
    Console(file=text, width=400, color_system=None).print(table)
    lines = text.getvalue().replace("─", "-").splitlines()
    return "\n" + "\n".join(f"  {line}".rstrip() for line in lines) + "\n"


def calibration_summary(calibration: Fitted, thresholds: DataFrame, run_id: str) -> str:
    spec, stored = calibration.spec, calibration.stored
    usable, excluded = row_counts(stored, spec)
    lines = [
        f"Calibrated run {run_id} ({spec.method}, id {calibration.id}): {stored.rows:,} "
        f"threshold(s) from {usable:,} rows; {excluded:,} unusable rows left out.",
        promise(spec),
    ]
    if calibration.rows_set_aside:
        lines.append(
            f"{calibration.rows_set_aside:,} more rows were set aside to learn from, and play no "
            "part in the thresholds."
        )
    scale, protection = calibration.widths
    if scale is not None:
        lines.append(
            f"Intervals are {scale:.2f}x as wide as the absolute score gives on the same rows."
        )
        if scale > POOR_SCALE_RATIO:
            lines.append(
                "WARNING: the scale does not track the errors. The intervals are valid but "
                "needlessly wide. Fit the scale model again, or use `method: absolute`."
            )
    if protection is not None:
        lines.append(f"`also_protect` makes intervals {protection - 1:.1%} wider on average.")
    elif len(spec.protected) > 1:
        lines.append("`also_protect` can only widen intervals; no finite widths exist to compare.")
    comfortable = max(*spec.rows_needed, *(stable_rows(rule.alpha) for rule in spec.rank_rules))
    if any(tally.n < comfortable for tally in stored.tallies):
        lines += _weak_group_lines(WeakGroups.of(thresholds, spec, most=8))
    return "\n".join(lines)


def _weak_group_lines(weak: WeakGroups) -> list[str]:
    counts = (
        (weak.small, "too small for a threshold, and get unbounded intervals"),
        (weak.pooled, "small, and share the pool's threshold"),
        (weak.unstable, "valid but unstable: their true coverage may be far from the target"),
    )
    lines = [f"{count:,} group(s) are {state}." for count, state in counts if count]
    rows = [
        (
            segment_name(row),
            f"{row.n:,}",
            f"{percent(row.coverage_p05)} to {percent(row.coverage_p95)}"
            if row.rank
            else "unbounded",
            f"{needed:,}",
        )
        for row, needed in weak.examples
    ]
    headings = ("group", ">rows", "true coverage, 5% to 95%", ">rows needed")
    return lines + ([table_of(headings, rows)] if rows else [])


def scoring_summary(
    statuses: Mapping[str, int],
    run_id: str,
    spec: Spec,
    calibration_run: str,
    age_days: float,
    outcome: Outcome,
) -> str:
    unbounded = statuses.get("small_group", 0) + statuses.get("unseen_group", 0)
    counts = ", ".join(f"{count:,} {status}" for status, count in sorted(statuses.items()))
    lines = [
        f"Scored run {run_id} at {levels(spec)} with the calibration of run {calibration_run} "
        f"({age_days:,.1f} days old): {sum(statuses.values()):,} rows ({counts}); "
        f"{unbounded:,} unbounded."
    ]
    if outcome.name != "passed":
        lines += [f"Gate {gate_word(outcome.name)}:", *_reasons(outcome)]
    return "\n".join(lines)


def _reasons(outcome: Outcome) -> list[str]:
    return [f"  {reason}" for reason in outcome.failures or outcome.doubts]


def kept_audit_summary(run_id: str, before: Row, was: str, outcome: Outcome) -> str:
    lines = [
        f"Evaluating run {run_id} again is inconclusive about coverage:",
        *(f"  {reason}" for reason in (*outcome.doubts, *outcome.failures)),
        f"The earlier audit of {before.n_bounded:,} rows stays: coverage "
        f"{percent(before.coverage)}, gate {gate_word(was)}.",
    ]
    if outcome.failures:
        lines.append(f"The new rows' gate {gate_word(outcome.name)}.")
    return "\n".join(lines)


def worst_segment(highlights: Highlights, alpha: float) -> str:
    if (row := highlights.worst(alpha)) is None:
        return "none declared (list some under `segments`)"
    return f"{segment_name(row)} at {percent(row.coverage)} ({row.verdict})"


def coverage_summary(
    highlights: Highlights,
    discoveries: Sequence[Row] | None,
    run_id: str,
    fail_on: str,
    outcome: Outcome,
) -> str:
    first = highlights.overall[0]
    lines = [
        f"Evaluated run {run_id}: {first.n:,} rows; {first.n_unlabelled:,} more have no label, "
        f"{first.n_no_interval:,} no interval."
    ]
    lines += [
        f"Coverage {percent(row.coverage)} (target {target(row.alpha)}) | worst segment: "
        f"{worst_segment(highlights, row.alpha)} | {row.n_unbounded:,} rows unbounded"
        + ", and not counted"
        * bool(row.n_unbounded)
        for row in highlights.overall
    ]
    shown = [*highlights.overall, *highlights.segments[:MOST_SEGMENTS]]
    headings = (
        "segment",
        ">target",
        ">rows",
        ">coverage",
        "95% bounds",
        ">width",
        "promised",
        "verdict",
    )
    lines.append(table_of(headings, map(_coverage_row, shown)))
    if hidden := highlights.rows - len(shown):
        lines.append(f"{hidden:,} less suspect segments are in the coverage table.")
    if discoveries:
        found = (
            (
                printable(d.predicate),
                target(d.alpha),
                f"{d.n:,}",
                percent(d.coverage),
                chance(d.p_value),
            )
            for d in discoveries
        )
        table = table_of(("discovered slice", ">target", ">rows", ">coverage", ">p"), found)
        lines += [table, DISCOVERY_ADVICE]
    elif discoveries is not None:
        lines.append("Discovery confirmed no under-covered slice.")
    lines.append(
        f"Gate (fail_on: {fail_on}) {gate_word(outcome.name)}: {highlights.under:,} "
        f"under, {highlights.under_guaranteed:,} of them guaranteed; "
        f"{highlights.too_few:,} too small to tell."
    )
    return "\n".join([*lines, *_reasons(outcome)])


def _coverage_row(row: Row) -> Sequence[str]:
    return (
        segment_name(row),
        target(row.alpha),
        f"{row.n_bounded:,}",
        percent(row.coverage),
        f"{percent(row.coverage_low)} - {percent(row.coverage_high)}",
        amount(row.mean_width),
        "yes" if row.guaranteed else "no",
        row.verdict,
    )


def demo_summary(runs: Sequence[tuple[str, Row, Row]], cohort: str) -> str:
    rows = (
        (
            name,
            percent(all_.coverage),
            percent(old.coverage),
            amount(all_.mean_width),
            amount(old.mean_width),
        )
        for name, all_, old in runs
    )
    headings = ("run", ">coverage", f">age {cohort}", ">width", f">width at {cohort}")
    return f"Then one threshold per age band, with each method:\n{table_of(headings, rows)}"
