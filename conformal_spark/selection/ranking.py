"""Rank rules as Spark columns."""

from collections.abc import Sequence

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import LongType

from conformal_spark.rules.base import Rule


def with_ranks(groups: DataFrame, rules: Sequence[Rule]) -> DataFrame:
    """Repeat each row for each rule, adding `level` (the rule's index) and `rank` from `n`."""
    ranked = groups.withColumn("ranks", F.array(*map(_rank, rules)))
    return ranked.selectExpr("*", "posexplode(ranks) AS (level, rank)").drop("ranks")


def _rank(rule: Rule) -> Column:
    if sql := rule.rank_sql("n"):
        return F.expr(sql)

    def ranks(sizes: pd.Series) -> pd.Series:
        return pd.Series(rule.ranks(sizes))

    return F.pandas_udf(ranks, LongType())("n")  # type: ignore[call-overload]
