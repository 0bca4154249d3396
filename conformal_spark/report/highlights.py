"""The few rows of a coverage table that people look at first."""

from dataclasses import dataclass
from typing import Self

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from conformal_spark.core.frames import one_row
from conformal_spark.spec import MAX_ALPHAS, OVERALL

MOST_SEGMENTS = 12


@dataclass(frozen=True)
class Highlights:
    overall: list[Row]  # one for each alpha
    segments: list[Row]  # the most suspect first
    rows: int
    under: int
    under_guaranteed: int
    too_few: int

    @classmethod
    def of(cls, coverage: DataFrame) -> Self:
        order = (
            f"grouping != '{OVERALL}'",
            "NOT is_worst",
            "verdict != 'under'",
            "coalesce(p_value, 2)",
        )
        most = 2 * MAX_ALPHAS + MOST_SEGMENTS
        first = coverage.orderBy(*map(F.expr, order), "coverage", "segment").take(most)
        overall = sorted((r for r in first if r.grouping == OVERALL), key=lambda row: -row.alpha)
        counts = one_row(
            coverage,
            "count(*)",
            "count_if(verdict = 'under')",
            "count_if(verdict = 'under' AND guaranteed)",
            "count_if(verdict = 'too_few')",
        )
        return cls(overall, first[len(overall) :], *counts)

    def worst(self, alpha: float) -> Row | None:
        return next((row for row in self.segments if row.is_worst and row.alpha == alpha), None)
