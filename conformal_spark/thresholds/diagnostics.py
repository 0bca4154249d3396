"""What a calibration's choices cost in width, estimated on a sample of its rows."""

from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.settings.spec import Spec
from conformal_spark.spark.frames import INFINITY, one_row
from conformal_spark.spark.ops import SPARK
from conformal_spark.thresholds.fitting import is_usable, key_names, role_values, row_counts
from conformal_spark.thresholds.lookup import attach_thresholds
from conformal_spark.thresholds.table import Thresholds

SAMPLE_ROWS = 100_000
# A scale that carries information gives a ratio near or below 1.
POOR_SCALE_RATIO = 1.2


class WidthChecks(NamedTuple):
    scale_ratio: float | None = None  # mean width, normalized over absolute
    protection_ratio: float | None = None  # mean width, with over without `also_protect`


def check_widths(rows: DataFrame, spec: Spec, thresholds: Thresholds) -> WidthChecks:
    """`rows` comes from `essentials`."""
    scaled, overlapping = spec.method == "normalized", len(spec.protected) > 1
    usable, _ = row_counts(thresholds, spec)
    if not usable or not (scaled or overlapping):
        return WidthChecks()
    sample = rows.sample(fraction=min(1.0, SAMPLE_ROWS / usable), seed=0)
    sample = sample.where(is_usable(spec)).localCheckpoint().coalesce(1)
    return WidthChecks(
        _scale_ratio(sample, spec) if scaled else None,
        _protection_ratio(sample, spec, thresholds) if overlapping else None,
    )


def _scale_ratio(sample: DataFrame, spec: Spec) -> float | None:
    residual, share = "abs(y - prediction)", 1 - spec.alphas[0]
    for grouping in dict.fromkeys([spec.group_by, ()]):
        groups = sample.groupBy(*(key_names(spec)[name] for name in grouping)).agg(
            F.expr("count(*) AS n"),
            F.expr(f"sum(scale) * percentile({residual} / scale, {share}) AS normalized"),
            F.expr(f"count(*) * percentile({residual}, {share}) AS absolute"),
        )
        large = groups.where(f"n >= {spec.rank_rules[0].fewest_rows}")
        if (ratio := one_row(large, "try_divide(sum(normalized), sum(absolute))")[0]) is not None:
            return ratio
    return None


def _protection_ratio(sample: DataFrame, spec: Spec, thresholds: Thresholds) -> float | None:
    output = spec.output_kind
    for name, groupings in (("wide", spec.protected), ("narrow", spec.protected[:1])):
        joined, entries = attach_thresholds(sample, spec, thresholds, groupings, key_names(spec))
        [answer] = output.answers(SPARK, [role_values(spec, 0)], [entries[0].thresholds])
        sample = joined.select(*sample.columns, output.size(answer.parts).alias(name))
    return one_row(sample.where(f"wide < {INFINITY}"), "try_divide(sum(wide), sum(narrow))")[0]
