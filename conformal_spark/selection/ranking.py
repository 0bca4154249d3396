"""Rank rules as Spark columns."""

from collections.abc import Sequence

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import LongType

from conformal_spark.rules.rank import RankRule


def with_ranks(groups: DataFrame, rules: Sequence[RankRule]) -> DataFrame:
    """Repeat each row for each rule, adding `level` (the rule's index) and `rank` from `n`."""
    ranked = groups.withColumn("ranks", F.array(*map(_rank, rules)))
    return ranked.selectExpr("*", "posexplode(ranks) AS (level, rank)").drop("ranks")


def _rank(rule: RankRule) -> Column:
    if rule.delta is None:
        # Decimal arithmetic is exact, and needs no Python on the executors.
        return F.expr(f"n + 1 - bigint(floor(cast(n + 1 AS decimal(14, 0)) * {rule.alpha:f}BD))")

    def ranks(sizes: pd.Series) -> pd.Series:
        return pd.Series(rule.ranks(sizes))

    return F.pandas_udf(ranks, LongType())("n")  # type: ignore[call-overload]
