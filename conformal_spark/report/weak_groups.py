"""The groups whose thresholds deserve a second look: missing, or unstable."""

from dataclasses import dataclass
from typing import Self

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from conformal_spark.rules.stability import stable_coverage, stable_rows
from conformal_spark.settings.spec import Spec
from conformal_spark.spark.frames import one_row, sql_double


@dataclass(frozen=True)
class WeakGroups:
    small: int
    pooled: int
    unstable: int
    examples: list[tuple[Row, int]]  # each with the calibration rows that it would need

    @classmethod
    def of(cls, thresholds: DataFrame, spec: Spec, most: int) -> Self:
        """At the smallest alpha."""
        level = spec.strictest
        rule = spec.rank_rules[level]
        unstable = f"rank IS NOT NULL AND coverage_p05 < {sql_double(stable_coverage(rule.alpha))}"
        weak = thresholds.where(
            f"alpha = {sql_double(spec.alphas[level])} AND side = '{spec.sides[0]}'"
            f" AND (rank IS NULL AND status != 'pool' OR {unstable})"
        )
        counts = one_row(
            weak, "count_if(status = 'small_group')", "count_if(status = 'pooled')", "count(rank)"
        )
        examples = []
        for kind, count, needed in (
            ("status = 'small_group'", counts[0], spec.rows_needed[level]),
            ("rank IS NOT NULL", counts[2], stable_rows(rule.alpha)),
        ):
            if count:
                ordered = weak.where(kind).orderBy(
                    "coverage_p05", F.desc("n"), "grouping", "segment"
                )
                examples += [(row, needed) for row in ordered.take(most)]
        return cls(counts[0], counts[1], counts[2], examples)
