"""Refuse input of which too much is unusable: overall, in one group, or by swapped roles."""

import math

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.errors import ConformalError, listed
from conformal_spark.settings.names import OVERALL
from conformal_spark.settings.spec import Spec
from conformal_spark.spark.frames import INFINITY, one_row, sql_double
from conformal_spark.thresholds.groups import groups_of_coverage

# The chance that any of a run's groups is refused though none exceeds the limit.
_LEVEL = 0.002


def check_invalid_share(invalid: int, rows: int, spec: Spec, step: str) -> None:
    if not rows:
        raise ConformalError(f"The {step} input has no rows. Check its path or table, and `where`.")
    if invalid / rows > spec.max_invalid_share:
        raise _refusal(f"{invalid:,} of {rows:,} {step} rows ({invalid / rows:.1%})", spec, step)


def may_spoil_a_group(invalid: int, spec: Spec) -> bool:
    """Whether so many unusable rows would be beyond chance even if they made up a whole group."""
    return bool(spec.group_columns) and spec.max_invalid_share**invalid < _LEVEL


def check_invalid_groups(groups: DataFrame, spec: Spec, step: str) -> None:
    """`groups` has `grouping`, `segment`, `usable` and `invalid`."""
    limit = sql_double(spec.max_invalid_share)
    # Chernoff's bound: the chance of so many unusable rows is at most exp(-evidence).
    evidence = (
        f"invalid * ln(invalid / (usable + invalid) / {limit})"
        f" + if(usable = 0, 0, usable * ln(usable / (usable + invalid) / (1 - {limit})))"
    )
    above = groups.where(f"invalid > {limit} * (usable + invalid)")
    worst = above.withColumn("evidence", F.expr(evidence)).orderBy(F.desc("evidence")).take(5)
    if not worst or worst[0].evidence <= -math.log(_LEVEL):
        return
    enough = math.log(groups.count() / _LEVEL)
    if spoiled := [row for row in worst if row.evidence > enough]:
        named = listed(
            f"{r.invalid:,} of {r.usable + r.invalid:,} {step} rows of {r.grouping} = {r.segment}"
            for r in spoiled
        )
        raise _refusal(named, spec, step)


def check_evaluated_rows(coverage: DataFrame, spec: Spec) -> None:
    for row in coverage.where(F.col("grouping") == OVERALL).take(1):
        invalid = row.n_no_interval
        check_invalid_share(invalid, invalid + row.n + row.n_unlabelled, spec, "evaluation")
        if may_spoil_a_group(invalid, spec):
            check_invalid_groups(groups_of_coverage(coverage, spec), spec, "evaluation")


def _refusal(rows: str, spec: Spec, step: str) -> ConformalError:
    sources = [spec.label] * (step != "scoring")
    sources += [s if isinstance(s, str) else f"{s.model}'s output" for s in spec.roles.values()]
    scale = ", or a scale of 0 or less" if "scale" in spec.roles else ""
    return ConformalError(
        f"{rows} have a null or non-finite value in {' or '.join(sources)}{scale}; "
        f"`max_invalid_share` is {spec.max_invalid_share:g}. Repair or filter those rows, or "
        "raise that limit."
    )


def check_band_order(bands: DataFrame, spec: Spec, step: str) -> None:
    """`bands` has a column for each role. Quantile models cross on a few rows, not on most."""
    for low, high in dict.fromkeys((roles["low"], roles["high"]) for roles in spec.level_roles):
        crossed, ordered, width = one_row(
            bands.where(f"abs({high} - {low}) < {INFINITY}"),
            *(f"count_if({low} > {high})", f"count_if({low} < {high})", f"avg({high} - {low})"),
        )
        if crossed > ordered and width < 0:
            raise ConformalError(
                f"`{low}` is above `{high}` in {crossed:,} {step} rows, and below it in only "
                f"{ordered:,}. They look swapped: exchange them."
            )
