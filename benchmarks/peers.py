"""The other ways to do each job on Spark, for alpha = 0.1. They import nothing of the product."""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd
from pyspark.sql import functions as F

RANK = "(9 * (n + 1) + 9) div 10"
INFINITY = "double('inf')"


def _scores(rows, keys):
    return rows.selectExpr(*keys, "abs(y - pred) AS score")


def sort_array(rows, keys):
    return _sorted_and_picked(_scores(rows, keys).groupBy(*keys), keys)


def sort_array_tuned(rows, keys):
    """With the product's own plan for small groups: shuffle first, and order text by its hash."""
    scores = _scores(rows, keys).repartition(*keys)
    if "string" not in dict(scores.dtypes).values():
        return _sorted_and_picked(scores.groupBy(*keys), keys)
    in_order = scores.withColumn("hash", F.xxhash64(*keys)).sortWithinPartitions("hash")
    return _sorted_and_picked(in_order.groupBy("hash", *keys), keys)


def _sorted_and_picked(grouped, keys):
    return (
        grouped.agg(F.expr("sort_array(collect_list(score)) AS sorted"))
        .selectExpr("*", "bigint(size(sorted)) AS n")
        .selectExpr(*keys, f"coalesce(try_element_at(sorted, int({RANK})), {INFINITY}) AS q")
    )


def apply_in_pandas(rows, keys):
    def select(group):
        scores = group["score"].to_numpy()
        k = (9 * (len(scores) + 1) + 9) // 10
        q = np.partition(scores, k - 1)[k - 1] if k <= len(scores) else np.inf
        return group[keys].head(1).assign(q=q)

    schema = ", ".join([*(f"{key} {dict(rows.dtypes)[key]}" for key in keys), "q double"])
    return _scores(rows, keys).groupBy(*keys).applyInPandas(select, schema)


def window(rows, keys):
    group = f"PARTITION BY {', '.join(keys) or 'true'}"
    ranked = _scores(rows, keys).selectExpr(
        "*", f"row_number() OVER ({group} ORDER BY score) AS i", f"count(*) OVER ({group}) AS n"
    )
    return ranked.where(f"i = least({RANK}, n)").selectExpr(
        *keys, f"if({RANK} <= n, score, {INFINITY}) AS q"
    )


def percentile_disc(rows, keys):
    """One extra infinite score per group turns the plain 90% point into the conformal rank."""
    scores = _scores(rows, keys)
    extra = scores.groupBy(*keys).agg(F.expr(f"max({INFINITY}) AS score"))
    point = F.expr("percentile_disc(0.9) WITHIN GROUP (ORDER BY score) AS q")
    return scores.unionByName(extra).groupBy(*keys).agg(point)


def percentile_approx(rows, keys):
    return _scores(rows, keys).groupBy(*keys).agg(F.expr("percentile_approx(score, 0.9) AS q"))


EXACT = (sort_array, apply_in_pandas, window, percentile_disc)


def _with_interval(rows, udf, columns):
    interval = F.pandas_udf(udf, "interval_lower double, interval_upper double")(*columns)
    by_row = rows.where("spark_partition_id() >= 0")  # avoids the slow runner, as the product does
    return by_row.withColumn("interval", interval).select(*rows.columns, "interval.*")


def tagged(intervals):
    """With the product's other two columns, as constants, so that both write the same table."""
    return intervals.selectExpr("*", "'ok' AS interval_status", "'0123456789ab' AS calibration_id")


def crepes_intervals(rows, regressor, names):
    """Integer bins: crepes compares each bin with every row, which is slow on strings."""
    shared = rows.sparkSession.sparkContext.broadcast(regressor)

    def batches(inputs: Iterator[tuple[pd.Series, pd.Series]]) -> Iterator[pd.DataFrame]:
        for prediction, bins in inputs:
            ends = shared.value.predict_int(
                prediction.to_numpy(), bins=bins.to_numpy(), confidence=0.9
            )
            yield pd.DataFrame(ends, columns=["interval_lower", "interval_upper"])

    code = F.array_position(F.array(*map(F.lit, names)), F.col("g")) - 1
    return _with_interval(rows, batches, ["pred", code])


def mapie_intervals(rows, regressor, features, **options):
    shared = rows.sparkSession.sparkContext.broadcast(regressor)

    def batches(inputs: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
        from threadpoolctl import threadpool_limits

        logging.disable(logging.INFO)  # MAPIE logs each batch that has crossed quantiles.
        fitted = shared.value
        with threadpool_limits(1):
            for series in inputs:
                frame = pd.DataFrame(dict(zip(features, series, strict=True)))
                _, ends = fitted.predict_interval(frame, **options)
                yield pd.DataFrame(ends[:, :, 0], columns=["interval_lower", "interval_upper"])

    return _with_interval(rows, batches, features)


def joined_intervals(rows, thresholds):
    ends = ("pred - q AS interval_lower", "pred + q AS interval_upper")
    return rows.join(F.broadcast(thresholds), "g", "left").selectExpr(*rows.columns, *ends)


def coverage_by_group_by(intervals, groupings):
    """The same counts and means as the coverage table, from one groupBy for each grouping."""
    width = "interval_upper - interval_lower"
    measures = [
        "count(y) AS n",
        "count_if(y BETWEEN interval_lower AND interval_upper) AS n_covered",
        "count_if(y < interval_lower) AS n_below",
        f"count_if({width} = {INFINITY}) AS n_unbounded",
        f"avg({width}) AS mean_width",
        f"avg({width} + 20 * greatest(interval_lower - y, y - interval_upper, 0D)) AS score",
    ]
    table = None
    for keys in groupings:
        segment = F.concat_ws(" / ", *keys) if keys else F.lit("overall")
        part = intervals.groupBy(*keys).agg(*map(F.expr, measures))
        part = part.withColumn("segment", segment).drop(*keys)
        table = part if table is None else table.unionByName(part)
    return table
