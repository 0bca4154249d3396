"""New rows counted by protected group, beside what the calibration knows of each group."""

from collections import Counter

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.settings.names import OVERALL, Grouping, grouping_name
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.frames import as_lookup, sql_text, sql_texts, union
from conformal_spark.thresholds.table import Thresholds, naming


def groups_of_intervals(issued: DataFrame, spec: Spec) -> DataFrame:
    """`grouping`, `group_key`, `segment`, and the `usable` and `invalid` rows."""
    is_invalid = F.col(spec.answer_columns[0]["status"]) == "invalid_input"

    def counted(grouping: Grouping) -> DataFrame:
        keys = {
            f"k{i}": columns.key(issued, name).alias(f"k{i}") for i, name in enumerate(grouping)
        }
        counts = issued.groupBy(*keys.values()).agg(
            F.count("*").alias("rows"), F.count_if(is_invalid).alias("invalid")
        )
        names = naming(sql_texts(map(sql_text, grouping)), sql_texts(keys))
        return counts.selectExpr(*names, "rows - invalid AS usable", "invalid")

    return union(map(counted, filter(None, spec.protected)))


def groups_of_coverage(coverage: DataFrame, spec: Spec) -> DataFrame:
    """As `groups_of_intervals`."""
    names = [grouping_name(grouping) for grouping in spec.protected if grouping]
    return coverage.where(
        F.col("grouping").isin(names)
        & F.col("group_key").isNotNull()
        & (F.col("alpha") == spec.alphas[0])
    ).selectExpr(
        *("grouping", "group_key", "segment"),
        *("n + n_unlabelled AS usable", "n_no_interval AS invalid"),
    )


def groups_of_thresholds(thresholds: Thresholds, spec: Spec) -> DataFrame:
    """As `groups_of_intervals`."""
    return thresholds.table.where(
        (F.col("alpha") == spec.alphas[0])
        & F.expr(f"side = '{spec.sides[0]}' AND status != 'pool' AND grouping != '{OVERALL}'")
    ).selectExpr("grouping", "group_key", "segment", "n AS usable", "n_excluded AS invalid")


def with_calibration_size(groups: DataFrame, thresholds: Thresholds, spec: Spec) -> DataFrame:
    """Add `size`: the group's usable calibration rows, 0 if it is unseen."""
    values = F.map_values("group_key").alias("values")
    known = groups_of_thresholds(thresholds, spec).select(
        "grouping", values, F.col("usable").alias("size")
    )
    joined = groups.select("*", values).join(
        as_lookup(known, thresholds.rows), ["grouping", "values"], "left"
    )
    return joined.withColumn("size", F.coalesce("size", F.lit(0)))


def calibration_rows_by_size(
    thresholds: Thresholds, spec: Spec, grouping: Grouping
) -> Counter[int]:
    rows: Counter[int] = Counter()
    for tally in thresholds.tallies_of(grouping, alpha=spec.alphas[0], side=spec.sides[0]):
        if tally.status != "pool":
            rows[tally.n] += tally.n * tally.groups
    return rows
