"""Exact order statistics per group: sort small groups, narrow large ones first.

A probe and a sample only choose the route. Every route gives the same answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType

from conformal_spark.rules.base import Rule
from conformal_spark.selection.narrowing import Ruler, narrow_and_sort
from conformal_spark.selection.ranking import with_ranks
from conformal_spark.spark.frames import INFINITY, as_lookup, materialise

_PROBE_SIZE = 10_000
# A group that is too large to sort puts about 1,000 rows in the sample, and cannot be missed.
_SAMPLED_AT_SORT_LIMIT = 1000
_SAMPLED_IF_LARGE = 50


@dataclass(frozen=True)
class Limits:
    small_input_rows: int = 2_000_000  # up to about here, sorting everything is fastest
    sort_rows: int = 1_000_000  # past that, the most scores that one task holds in an array


DEFAULT_LIMITS = Limits()


def order_statistics(
    scores: DataFrame,
    keys: Sequence[str],
    rules: Sequence[Rule],
    limits: Limits = DEFAULT_LIMITS,
) -> DataFrame:
    """For each group and rule: the keys, `level`, `n`, `n_excluded`, `rank` and `threshold`.

    `scores` has the keys and `score`, which is null in rows to leave out.
    """
    scores = scores.select(*keys, "score")
    # Groups that share a hash share a route, which is harmless, and one long joins fastest.
    group_hash = F.xxhash64(*keys) if keys else F.lit(0)
    probe = _probe(scores.select(group_hash, "score"), limits.small_input_rows)
    if probe is None:
        return _sort_whole(scores, keys, rules)
    groups, share = _recurring_groups(probe["group"])
    ruler = Ruler.around(probe["score"], 1 - float(rules[len(rules) // 2].alpha), groups)
    if share >= 0.9:
        return narrow_and_sort(scores, scores, keys, rules, ruler, limits.sort_rows)

    sample = scores.sample(fraction=min(1.0, _SAMPLED_AT_SORT_LIMIT / limits.sort_rows), seed=0)
    large, large_groups = materialise(
        sample.groupBy(group_hash.alias("large_hash"))
        .count()
        .where(f"count >= {min(_SAMPLED_IF_LARGE, limits.sort_rows)}")
        .select("large_hash")
    )
    if not large_groups:
        return _shuffle_and_sort(scores, keys, rules)
    in_large, in_small = (
        scores.join(as_lookup(large, large_groups), group_hash == F.col("large_hash"), how)
        for how in ("left_semi", "left_anti")
    )
    ruler = ruler._replace(groups=large_groups)
    narrowed = narrow_and_sort(scores, in_large, keys, rules, ruler, limits.sort_rows)
    return narrowed.unionByName(_shuffle_and_sort(in_small, keys, rules))


def _probe(hashed: DataFrame, among_rows: int) -> pd.DataFrame | None:
    """A bounded sample of the first rows' group hashes and scores. None if there are fewer rows."""
    size = min(_PROBE_SIZE, among_rows)
    # `take` reads ever more partitions at once, so a selective filter is not left to one task.
    taken = hashed.sample(fraction=size / among_rows, seed=0).take(size)
    return pd.DataFrame(taken, columns=["group", "score"]) if len(taken) == size else None


def _recurring_groups(hashes: pd.Series) -> tuple[int, float]:
    """The groups seen far apart in the probe, and their share of it: large ones, most likely."""
    seen = hashes.index.to_series().groupby(hashes).agg(["min", "max", "size"])
    recurring = seen[seen["max"] - seen["min"] > len(hashes) / 10]
    return len(recurring), recurring["size"].sum() / len(hashes)


def _shuffle_and_sort(scores: DataFrame, keys: Sequence[str], rules: Sequence[Rule]) -> DataFrame:
    """Small groups barely shrink before a shuffle, so they are grouped only once, after it."""
    shuffled = scores.repartition(*keys)
    if len(keys) == 1 and isinstance(scores.schema[keys[0]].dataType, IntegralType):
        return _sort_whole(shuffled, keys, rules)
    # Spark groups by sorting, with a radix sort only for one number. Its sort of any other key
    # is several times slower, unless the rows are already in order.
    in_order = shuffled.withColumn("hash", F.xxhash64(*keys)).sortWithinPartitions("hash")
    return _sort_whole(in_order, ["hash", *keys], rules).drop("hash")


def _sort_whole(scores: DataFrame, keys: Sequence[str], rules: Sequence[Rule]) -> DataFrame:
    groups = (
        scores.groupBy(*keys)
        .agg(F.expr("sort_array(collect_list(score)) AS sorted"), F.expr("count(*) AS rows"))
        .where("rows > 0")
        .selectExpr("*", "bigint(size(sorted)) AS n")
    )
    return with_ranks(groups, rules).selectExpr(
        *keys,
        "level",
        "n",
        "rows - n AS n_excluded",
        "rank",
        f"if(rank <= n, sorted[int(rank - 1)], {INFINITY}) AS threshold",
    )
