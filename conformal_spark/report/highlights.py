"""The few rows of a coverage table that people look at first."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from conformal_spark.audit.gate import Outcome
from conformal_spark.settings.alphas import MAX_ALPHAS
from conformal_spark.settings.names import OVERALL
from conformal_spark.spark.frames import one_row
from conformal_spark.stats.evidence import clopper_pearson

MOST_SEGMENTS = 12
# Unlabelled rows that expect fewer misses would not settle a verdict either.
_HIDDEN_MISSES = 10
MOST_SUSPECT_FIRST = (
    "NOT is_worst",
    "verdict != 'under'",
    "coalesce(p_value, 2)",
    "coverage",
    "segment",
)


def as_shown(row: Row) -> Row:
    """A row of `coverage` with `n_bounded`, and with its coverage over those rows alone."""
    n = row.n - row.n_unbounded
    covered = max(row.n_covered - row.n_unbounded, 0)
    [low], [high] = clopper_pearson(np.array([covered]), np.array([n]))
    shares = (covered / n, float(low), float(high)) if n else (None, None, None)
    shown = dict(zip(("coverage", "coverage_low", "coverage_high"), shares, strict=True))
    return Row(**row.asDict() | shown | {"n_bounded": n})


@dataclass(frozen=True)
class Highlights:
    overall: list[Row]  # one for each alpha
    segments: list[Row]  # the most suspect first
    rows: int
    under: int
    under_guaranteed: int
    too_few: int
    waiting: int  # guaranteed rows that are `too_few` for want of labels

    @classmethod
    def of(cls, coverage: DataFrame) -> Self:
        order = map(F.expr, (f"grouping != '{OVERALL}'", *MOST_SUSPECT_FIRST))
        first = list(map(as_shown, coverage.orderBy(*order).take(2 * MAX_ALPHAS + MOST_SEGMENTS)))
        overall = sorted((r for r in first if r.grouping == OVERALL), key=lambda row: -row.alpha)
        counts = one_row(
            coverage,
            "count(*)",
            "count_if(verdict = 'under')",
            "count_if(verdict = 'under' AND guaranteed)",
            "count_if(verdict = 'too_few')",
            "count_if(verdict = 'too_few' AND guaranteed AND n_unbounded = 0"
            f" AND n_unlabelled > n AND n_unlabelled * alpha >= {_HIDDEN_MISSES})",
        )
        return cls(overall, first[len(overall) :], *counts)

    @property
    def doubts(self) -> list[str]:
        """Why these figures do not show that the promise holds."""
        if self.under_guaranteed:
            return ["Coverage is under its target."]
        if not any(row.n_bounded for row in self.overall):
            return ["No row has both a label and a bounded interval. Check the labels and keys."]
        if any(row.verdict != "ok" for row in self.overall):
            return ["Too few rows have a label and a bounded interval to tell."]
        if self.waiting:
            return ["A protected group cannot be judged, since most of its rows have no label."]
        return []

    def stored_outcome(self, record: Row) -> str:
        """The gate of the step that wrote this table. Format 1 says only whether it failed."""
        return record.gate or Outcome(["failed"] * record.gate_failed, self.doubts).name

    def worst(self, alpha: float) -> Row | None:
        return next((row for row in self.segments if row.is_worst and row.alpha == alpha), None)
