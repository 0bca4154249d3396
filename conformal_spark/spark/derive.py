"""Add the derived columns, each a repeatable function of its own row without the label."""

import math
from collections.abc import Iterable, Iterator

from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.errors import ConformalError, first_line
from conformal_spark.settings.names import asks_for_nan, folded, mentions
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.expressions import analyse, unlogged


@unlogged()
def with_derived(
    frame: DataFrame, spec: Spec, needed: Iterable[str], keeps_nan: bool = False
) -> DataFrame:
    """Add each derived column that this input allows. Those in `needed` must succeed."""
    needed = set(map(folded, spec.inputs_behind([*needed, *spec.bins])))
    failures: list[str] = []
    for name, expression in spec.derive.items():
        if columns.has_column(frame, name):
            raise ConformalError(
                f"derive.{name}: the input already has this column. Choose another name."
            )
        frame = frame if keeps_nan else _with_one_kind_of_gap(frame, expression)
        try:
            extended = frame.select("*", F.expr(expression).alias(name))
            _ = extended.schema  # Connect analyses a plan only when asked.
        except (AnalysisException, ParseException) as error:
            failures.append(f"derive.{name}: {first_line(error)}.")
            if folded(name) in needed or isinstance(error, ParseException):
                raise ConformalError(" ".join([*failures, "Correct the SQL expression."])) from None
            continue
        if problem := next(_problems(frame, expression, spec.label), None):
            raise ConformalError(f"derive.{name} {problem}")
        frame = extended
    return frame


def _with_one_kind_of_gap(frame: DataFrame, sql: str) -> DataFrame:
    """Spark puts NaN above every number, and which of the two marks a gap depends on the writer."""
    for name, kind in frame.dtypes:
        if kind in ("float", "double") and mentions(sql, name):
            gap = F.lit(math.nan if asks_for_nan(sql, name) else None).cast(kind)
            value = F.coalesce(F.nanvl(columns.column(frame, name), gap), gap)
            frame = columns.recast(frame, name, value)
    return frame


def _problems(frame: DataFrame, expression: str, label: str) -> Iterator[str]:
    spark, types = frame.sparkSession, columns.types_of(frame)
    unlabelled = {name: kind for name, kind in types.items() if folded(name) != folded(label)}
    found = analyse(spark, unlabelled, {"": expression})
    if found is None and analyse(spark, types, {"": expression}) is None:
        yield "cannot be computed from the row's own columns. Check its names and constants."
    elif found is None or found.reads_every_column:
        yield (
            f"depends on the label '{label}', which is unknown at prediction time. "
            "Compute it from other columns, each named."
        )
    elif found.has_subquery or found.reads_clock_or_session or not _is_pure(frame, expression):
        yield (
            "depends on other rows, adds rows, or cannot be repeated (it is random, or reads the "
            "clock), so it would mean something else in each input. Use the row's own columns and "
            "fixed cut points, or compute the column upstream."
        )


def _is_pure(frame: DataFrame, expression: str) -> bool:
    """Spark allows no window, generator, aggregate or random value inside an aggregate."""
    try:
        _ = frame.select(F.count(F.expr(expression))).schema
    except AnalysisException:
        return False
    return True
