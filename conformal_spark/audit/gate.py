"""The gate: passed, failed, or inconclusive where there is too little to judge."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.errors import listed
from conformal_spark.settings.job import Gate
from conformal_spark.settings.names import grouping_name
from conformal_spark.stats.fallbacks import FEWEST_ROWS, MARGIN, is_excess, surprise
from conformal_spark.thresholds.familiar import unfamiliar_rows
from conformal_spark.thresholds.fitted import Fitted
from conformal_spark.thresholds.groups import calibration_rows_by_size, with_calibration_size

_MOST_NAMED = 5


class Outcome(NamedTuple):
    failures: Sequence[str] = ()
    doubts: Sequence[str] = ()

    @property
    def name(self) -> Literal["passed", "failed", "inconclusive"]:
        return "failed" if self.failures else "inconclusive" if self.doubts else "passed"


def unbounded_failures(
    calibration: Fitted,
    gate: Gate,
    rows: int,
    unbounded: int,
    pooled: int,
    groups: Callable[[], DataFrame],
) -> list[str]:
    """Too many of `rows` without a threshold of their own group, at the smallest alpha.

    `groups` gives `groups_of_intervals`, and is called only if the counts give cause.
    """
    spec, limit, failures = calibration.spec, gate.max_unbounded_share, []
    if limit is not None and unbounded > limit * rows:
        failures.append(
            f"{unbounded:,} of {rows:,} rows ({unbounded / rows:.1%}) are unbounded; "
            f"`gate.max_unbounded_share` is {limit:g}."
        )
    borrowing = unbounded + pooled
    is_suspect = (
        gate.fail_on != "never"
        and borrowing >= FEWEST_ROWS
        and borrowing > max(MARGIN, limit or 0) * rows
    )
    if not (spec.group_columns and (failures or is_suspect)):
        return failures
    sized = with_calibration_size(groups(), calibration.stored, spec).localCheckpoint(eager=False)
    failures = failures or _surprises(calibration, sized)
    if not failures:
        return []
    unseen = sized.where("size = 0 AND usable > 0").orderBy(F.desc("usable"), "grouping", "segment")
    if commonest := [
        f"{row.grouping} = {row.segment!r} ({row.usable:,} rows)"
        for row in unseen.take(_MOST_NAMED)
    ]:
        failures.append(f"The commonest unseen values: {listed(commonest)}.")
    return [
        *failures,
        "Check the values' spelling, calibrate on rows that have them, or set the share that you "
        "accept as `gate.max_unbounded_share`.",
    ]


def _surprises(calibration: Fitted, sized: DataFrame) -> list[str]:
    spec, found = calibration.spec, []
    counts = sized.groupBy("grouping", "size").sum("usable").collect()
    for grouping in filter(None, spec.protected):
        name = grouping_name(grouping)
        new = {size: rows for own, size, rows in counts if own == name}
        calibrated = calibration_rows_by_size(calibration.stored, spec, grouping)
        for needed in sorted(set(spec.rows_needed)):
            if (expected := surprise(calibrated, new, needed)) is not None:
                share = sum(rows for size, rows in new.items() if size < needed) / sum(new.values())
                has_pool = calibration.stored.shared(grouping, min(spec.alphas), spec.sides[0])
                fate = "pooled" if has_pool else "unbounded"
                found.append(
                    f"{share:.1%} of the rows are in small or unseen groups of {name}, and so "
                    f"{fate}, where the calibration predicts {expected:.1%}."
                )
                break
    return found


def unfamiliar_failures(calibration: Fitted, gate: Gate, frame: DataFrame, rows: int) -> list[str]:
    """A model gives no sign that it takes a renamed value for a missing one."""
    if gate.fail_on == "never" or not calibration.familiar:
        return []
    frame, found = calibration.context.reproduced(frame, calibration.spec, ()), []
    for name, nulls, strangers in unfamiliar_rows(frame, calibration.familiar):
        known = calibration.familiar[name]
        for count, expected, state in (
            (strangers, known.strangers, "an unseen or rare value"),
            (nulls, known.nulls, "no value"),
        ):
            excess = count / rows - expected / known.rows
            if excess > gate.max_unfamiliar_share and is_excess(expected, known.rows, count, rows):
                found.append(
                    f"In the feature '{name}', {count / rows:.1%} of the rows have {state}, where "
                    f"the calibration predicts {expected / known.rows:.1%}. Check the values' "
                    "spelling, calibrate again, or raise `gate.max_unfamiliar_share`."
                )
    return found
