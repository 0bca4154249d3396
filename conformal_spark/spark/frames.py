"""Small DataFrame tools that work alike on classic Spark and on Connect."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from conformal_spark.errors import CLOSE, OPEN, ConformalError

# A lookup table with more rows than this is joined by a shuffle and never reaches the driver.
BROADCAST_ROWS = 500_000
# A table this small is cheaper to finish in one task than to shuffle again.
ONE_TASK_ROWS = 20_000
INFINITY = "double('inf')"


def local_frame(spark: SparkSession, rows: Sequence[Mapping[str, Any]], schema: str) -> DataFrame:
    """A few rows as a DataFrame. Unlike createDataFrame it never starts a Python worker."""
    parsed = F.from_json(F.lit(json.dumps(rows)), f"array<struct<{schema}>>")
    return spark.range(0, 1, 1, 1).select(F.inline(parsed))


def materialise(frame: DataFrame) -> tuple[DataFrame, int]:
    """Compute a frame once, on the executors, and count its rows."""
    stored = frame.localCheckpoint(eager=False)
    rows = stored.count()
    return (stored.coalesce(1) if rows <= ONE_TASK_ROWS else stored), rows


def as_lookup(frame: DataFrame, rows: int) -> DataFrame:
    return frame.hint("broadcast" if rows <= BROADCAST_ROWS else "merge")


def union(frames: Iterable[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.unionByName(right), frames)


def one_row(frame: DataFrame, *aggregates: str) -> Any:
    return frame.selectExpr(*aggregates).collect()[0]


def fail(*message: str | Column) -> Column:
    """A column that stops the job with a message for the user."""
    parts = [F.lit(part) if isinstance(part, str) else part.cast("string") for part in message]
    return F.raise_error(F.concat_ws("", F.lit(OPEN), *parts, F.lit(CLOSE)))


def sql_double(value: float) -> str:
    return f"double('{float(value)!r}')"


def sql_text(text: str) -> str:
    """A string literal. `${` is escaped because Spark substitutes variables before parsing."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("${", "\\u0024{") + "'"


def sql_name(name: str) -> str:
    if "${" in name:
        raise ConformalError(f"Spark would read the name '{name}' as a variable. Rename it.")
    return "`" + name.replace("`", "``") + "`"


def sql_texts(expressions: Iterable[str]) -> str:
    """An array<string> of the expressions, also when there are none."""
    items = [f"cast({expression} AS string)" for expression in expressions]
    # A trailing null, sliced off, keeps the type the same through Spark's optimiser.
    return f"slice(array({', '.join([*items, 'string(NULL)'])}), 1, {len(items)})"
