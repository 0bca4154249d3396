"""Exact order statistics per group: sort small groups, narrow large ones first.

A probe and a sample only choose the route. Every route gives the same answer.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType

from conformal_spark.core.frames import INFINITY, as_lookup, materialise, one_row
from conformal_spark.core.narrowing import Ruler, narrow_and_sort
from conformal_spark.core.ranking import with_ranks
from conformal_spark.stats.ranks import RankRule

# A group that is too large to sort puts about 1,000 rows in the sample, and cannot be missed.
_SAMPLED_AT_SORT_LIMIT = 1000
_SAMPLED_IF_LARGE = 50


@dataclass(frozen=True)
class Limits:
    probe_rows: int = 50_000
    sort_rows: int = 1_000_000  # the most scores that one task holds in an array


DEFAULT_LIMITS = Limits()


def order_statistics(
    scores: DataFrame,
    keys: Sequence[str],
    rules: Sequence[RankRule],
    limits: Limits = DEFAULT_LIMITS,
) -> DataFrame:
    """For each group and rule: the keys, `level`, `n`, `n_excluded`, `rank` and `threshold`.

    `scores` has the keys and `score`, which is null in rows to leave out.
    """
    scores = scores.select(*keys, "score")
    head = scores.coalesce(1).limit(limits.probe_rows).localCheckpoint(eager=False).coalesce(1)
    quantile = 1 - float(rules[len(rules) // 2].alpha)
    probe = one_row(
        head,
        "count(*) AS rows",
        f"percentile_approx(if(abs(score) < {INFINITY}, score, NULL), "
        f"array({quantile}, 0.5, 0.99), 200) AS marks",
    )
    if probe.rows < limits.probe_rows:
        return _sort_whole(head, keys, rules)

    groups, recurring_rows = _recurring_groups(head, keys, probe.rows)
    centre, median, top = probe.marks or (0.0, 0.0, 0.0)
    spread = top / 2 - median / 2
    ruler = Ruler(centre, spread if 1e-290 < spread < math.inf else 1.0, groups)
    if recurring_rows >= 0.9 * probe.rows:
        return narrow_and_sort(scores, scores, keys, rules, ruler, limits.sort_rows)

    # Groups that share a hash share a route, which is harmless, and one long joins fastest.
    group_hash = F.xxhash64(*keys)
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


def _recurring_groups(head: DataFrame, keys: Sequence[str], rows: int) -> tuple[int, int]:
    """The groups seen in both halves of the probe, and their rows: large ones, most likely."""
    if not keys:
        return 1, rows
    groups = (
        head.withColumn("early", F.monotonically_increasing_id() < rows // 2)
        .groupBy(*keys)
        .agg(F.expr("count(*) AS size"), F.expr("min(early) != max(early) AS recurs"))
    )
    return tuple(one_row(groups.where("recurs"), "count(*)", "coalesce(sum(size), 0)"))


def _shuffle_and_sort(
    scores: DataFrame, keys: Sequence[str], rules: Sequence[RankRule]
) -> DataFrame:
    """Small groups barely shrink before a shuffle, so they are grouped only once, after it."""
    shuffled = scores.repartition(*keys)
    if len(keys) == 1 and isinstance(scores.schema[keys[0]].dataType, IntegralType):
        return _sort_whole(shuffled, keys, rules)
    # Spark groups by sorting, with a radix sort only for one number. Its sort of any other key
    # is several times slower, unless the rows are already in order.
    in_order = shuffled.withColumn("hash", F.xxhash64(*keys)).sortWithinPartitions("hash")
    return _sort_whole(in_order, ["hash", *keys], rules).drop("hash")


def _sort_whole(scores: DataFrame, keys: Sequence[str], rules: Sequence[RankRule]) -> DataFrame:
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
