"""The k-th score of a large group, shuffling only a sliver of it.

Count rows per bucket of the score, and find the bucket that holds rank k: the target. Split a
crowded target again. Then read only the targets' rows, and sort them. Each read of a target must
match the count and checksum of the one before, so an answer is exact for the first read or fails.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.rules.base import Rule
from conformal_spark.selection.ranking import with_ranks
from conformal_spark.spark.frames import INFINITY, as_lookup, fail, one_row, sql_double

INPUT_CHANGED = (
    "The input changed between two reads, so no threshold was computed. Calibrate on a "
    "snapshot, or write the input to a table first if it has a random or time-dependent part."
)
# The shift keeps the sum of 10^13 hashes inside a long.
_CHECKSUM = "sum(shiftright(hash(score), 12))"
_CELL = ("count(*) AS size", "min(score) AS lo", "max(score) AS hi", f"{_CHECKSUM} AS checksum")
_RESULT = ("level", "n", "n_excluded", "rank")
_TARGET = (*_RESULT, "offset", "size", "lo", "hi", "checksum")
_UNSETTLED = "rank <= n AND lo < hi"
# Equal steps where the ends are alike, else steps of 3%: any target is settled in a few rounds.
_FINER_BUCKET = """
    CASE WHEN (lo > 0 AND hi / 4 <= lo) OR (hi < 0 AND lo / 4 >= hi)
         THEN floor((score - lo) / (hi - lo) * 4096)
         WHEN score = 0 THEN 0
         ELSE floor(signum(score) * (least(ln(abs(score)), 720) + 750) * 32) END"""
_MOST_FILTER_RANGES = 32


class Ruler(NamedTuple):
    """The first buckets: finest at `centre`, and ever wider away from it."""

    centre: float
    spread: float
    groups: int

    @classmethod
    def around(cls, sample: pd.Series, quantile: float, groups: int) -> "Ruler":
        scores = sample.to_numpy(np.float64, na_value=np.nan)
        finite = scores[np.isfinite(scores)]
        if not len(finite):
            return cls(0.0, 1.0, groups)
        centre, median, top = np.quantile(finite, [quantile, 0.5, 0.99], method="lower")
        spread = top / 2 - median / 2
        return cls(centre, spread if spread > 1e-290 else 1.0, groups)

    def bucket(self) -> str:
        # All cells should fit Spark's fast hash map. Each operation here is monotone in floats.
        steps = float(min(max(32_768 // max(self.groups, 1), 16), 256))
        distance = f"((score - {sql_double(self.centre)}) * {sql_double(1 / self.spread)})"
        return f"int(signum({distance}) * ({steps}D - {steps}D / (1D + abs({distance}))))"


class _Targets(NamedTuple):
    table: DataFrame
    rows: int
    crowded: int
    has_null_key: bool
    ranges: list[tuple[float, float]]  # in order; together they hold every unsettled target

    @classmethod
    def store(cls, targets: DataFrame, keys: Sequence[str], sort_rows: int) -> "_Targets":
        table = targets.selectExpr(
            *keys,
            *_TARGET,
            f"{_UNSETTLED} AS unsettled",
            f"{_UNSETTLED} AND size > {sort_rows} AS crowded",
            "monotonically_increasing_id() AS target",
        ).localCheckpoint(eager=False)
        # The id's low bits count within a partition, so the list stays short.
        listed = f"unsettled AND target % {2**33} < {_MOST_FILTER_RANGES}"
        rows, crowded, null_keys, unsettled, span, ranges = one_row(
            table,
            "count(*)",
            "count_if(crowded)",
            f"count(*) - count({', '.join(keys) or '*'})",
            "count_if(unsettled)",
            "struct(min(if(unsettled, lo, NULL)), max(if(unsettled, hi, NULL)))",
            f"slice(collect_list(if({listed}, struct(lo, hi), NULL)), 1, {_MOST_FILTER_RANGES})",
        )
        ranges = sorted(ranges) if len(ranges) == unsettled else [span]
        return cls(table, rows, crowded, null_keys > 0, ranges)


def keyed_apart(
    wanted: DataFrame, keys: Sequence[str], may_be_null: bool = True
) -> tuple[DataFrame, Column]:
    """`wanted` with its keys renamed for a join, and the condition that they equal the others'."""
    equals = "<=>" if may_be_null else "="  # Spark joins faster on plain equality.
    is_match = " AND ".join(f"{key} {equals} wanted_{key}" for key in keys) or "true"
    return wanted.withColumnsRenamed({key: f"wanted_{key}" for key in keys}), F.expr(is_match)


def narrow_and_sort(
    scores: DataFrame,
    large: DataFrame,
    keys: Sequence[str],
    rules: Sequence[Rule],
    ruler: Ruler,
    sort_rows: int,
) -> DataFrame:
    """Order statistics of the groups in `large`, a subset of the groups in `scores`."""
    targets = _Targets.store(_first_targets(large, keys, rules, ruler), keys, sort_rows)
    while targets.crowded:
        finer = _split(scores, targets, keys).select(*keys, *_TARGET)
        kept = targets.table.where("NOT crowded").select(*keys, *_TARGET)
        targets = _Targets.store(kept.unionByName(finer), keys, sort_rows)

    slivers = (
        _rows_in(scores, targets, "unsettled", keys)
        .groupBy("target")
        .agg(F.expr("sort_array(collect_list(score)) AS sorted"), F.expr(f"{_CHECKSUM} AS seen"))
    )
    threshold = (
        F.when(F.expr("rank > n"), F.expr(INFINITY))
        .when(F.expr("lo = hi"), F.col("lo"))
        .when(F.expr("size(sorted) = size AND seen = checksum"), F.expr("sorted[int(offset - 1)]"))
        .otherwise(fail(INPUT_CHANGED))
    )
    return targets.table.join(slivers.hint("merge"), "target", "left").select(
        *keys, *_RESULT, threshold.alias("threshold")
    )


def _first_targets(
    scores: DataFrame, keys: Sequence[str], rules: Sequence[Rule], ruler: Ruler
) -> DataFrame:
    group = f"PARTITION BY {', '.join(keys) or 'true'}"
    cell = [*map(F.col, keys), F.expr(f"{ruler.bucket()} AS bucket")]
    # Spark hashes two integers to about 65a + b, so the one with fewer values goes last.
    cells = (
        scores.groupBy(*(cell[::-1] if ruler.groups < 65 else cell))
        .agg(*map(F.expr, _CELL))
        .selectExpr(
            "*",
            f"sum(if(bucket IS NULL, 0, size)) OVER ({group}) AS n",
            f"sum(if(bucket IS NULL, size, 0)) OVER ({group}) AS n_excluded",
            f"{_rows_before(group)} AS before",
        )
    )
    # A group without a finite threshold is represented by its first cell.
    return (
        with_ranks(cells, rules)
        .selectExpr("*", "rank - before AS offset")
        .where("if(rank > n, before = 0, offset BETWEEN 1 AND size)")
    )


def _rows_before(partition: str) -> str:
    frame = "ORDER BY bucket NULLS LAST ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"
    return f"sum(size) OVER ({partition} {frame}) - size"


def _split(scores: DataFrame, targets: _Targets, keys: Sequence[str]) -> DataFrame:
    cells = (
        _rows_in(scores, targets, "crowded", keys)
        .groupBy("target", F.expr(f"{_FINER_BUCKET} AS bucket"))
        .agg(*map(F.expr, _CELL))
        .selectExpr(
            "*",
            f"{_rows_before('PARTITION BY target')} AS before",
            "struct(sum(size) OVER (PARTITION BY target) AS size,"
            " sum(checksum) OVER (PARTITION BY target) AS checksum) AS seen",
        )
    )
    parents = targets.table.where("crowded").selectExpr(
        *keys, *_RESULT, "target", "offset AS wanted", "struct(size, checksum) AS expected"
    )
    offset = F.when(F.expr("seen = expected"), F.expr("wanted - before")).otherwise(
        fail(INPUT_CHANGED)
    )
    return (
        parents.join(cells.hint("merge"), "target", "left")
        .withColumn("offset", offset)
        .where("offset BETWEEN 1 AND size OR size IS NULL")
    )


def _rows_in(scores: DataFrame, targets: _Targets, which: str, keys: Sequence[str]) -> DataFrame:
    # A few comparisons cost far less than a join, and discard most rows.
    # Nested from the lowest range up, since most scores lie below all of them.
    test = "false"
    for lo, hi in reversed(targets.ranges):
        test = f"score >= {sql_double(lo)} AND (score <= {sql_double(hi)} OR {test})"
    # Spark would copy the score's formula into each comparison, unless it looks volatile.
    once = scores.withColumn("score", F.expr("if(spark_partition_id() >= 0, score, NULL)"))
    wanted = targets.table.where(which).select(*keys, "target", "lo", "hi")
    wanted, is_match = keyed_apart(wanted, keys, targets.has_null_key)
    inside = is_match & F.expr("score >= lo AND score <= hi")
    return once.where(test).join(as_lookup(wanted, targets.rows), inside, "inner")
