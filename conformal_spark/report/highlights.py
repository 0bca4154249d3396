"""The few rows of a coverage table that people look at first."""

from dataclasses import dataclass
from typing import Self

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from conformal_spark.core.frames import one_row
from conformal_spark.spec import MAX_ALPHAS, OVERALL

MOST_SEGMENTS = 12
MOST_SUSPECT_FIRST = (
    "NOT is_worst",
    "verdict != 'under'",
    "coalesce(p_value, 2)",
    "coverage",
    "segment",
)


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
        order = map(F.expr, (f"grouping != '{OVERALL}'", *MOST_SUSPECT_FIRST))
        first = coverage.orderBy(*order).take(2 * MAX_ALPHAS + MOST_SEGMENTS)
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
