"""A calibration's audit: issue answers for labelled rows, then count them or search them."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.audit.coverage import segment_counts
from conformal_spark.audit.discovery import discover
from conformal_spark.audit.verdicts import coverage_table
from conformal_spark.errors import ConformalError, executor_errors
from conformal_spark.spark import columns
from conformal_spark.thresholds.fitted import Fitted
from conformal_spark.thresholds.unusable import check_evaluated_rows


def issue_for_audit(fitted: Fitted, frame: DataFrame) -> DataFrame:
    """Answers beside only the columns that an audit reads."""
    spec = fitted.spec
    return fitted.issue(frame, [spec.label, *spec.key_columns, *spec.discover], columns.column)


def coverage_of(fitted: Fitted, issued: DataFrame, tolerance: float | None) -> DataFrame:
    """The `coverage` table of labelled rows that have their answers."""
    with executor_errors():
        counts = segment_counts(issued, fitted.spec, fitted.stored, fitted.spec.reported)
        coverage = coverage_table(counts, fitted.spec, fitted.id, tolerance)
    check_evaluated_rows(coverage, fitted.spec)
    return coverage


def evaluate(fitted: Fitted, frame: DataFrame, tolerance: float | None) -> DataFrame:
    """The `coverage` table of labelled rows."""
    return coverage_of(fitted, issue_for_audit(fitted, frame), tolerance)


def discoveries_of(fitted: Fitted, issued: DataFrame, tolerance: float | None) -> DataFrame:
    """The `discoveries` table. `issued` must be a checkpoint."""
    if not fitted.spec.discover:
        raise ConformalError("There are no columns to search. List them under `discover`.")
    with executor_errors():
        found = discover(issued, fitted.spec, fitted.stored, tolerance)
    return found.select(F.lit(fitted.id).alias("calibration_id"), "*")
