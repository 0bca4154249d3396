"""Count covered rows for every segment, from one scan.

1. A *cell* is one combination of all key columns. The scan gives its sums at each alpha.
2. Each cell is a member of one *segment* of each grouping, and of the *unit* whose threshold that
   segment answers to: a calibration group, or a pool.
3. A unit's calibration tells how many misses to expect, and how uncertain that is.
4. A segment's sums are those of its units.
"""

import math
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.audit.issued import Issued
from conformal_spark.settings.names import Grouping, columns_of, grouping_name
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.frames import as_lookup, materialise, sql_double, sql_text, sql_texts
from conformal_spark.thresholds.table import Thresholds, pick

_PER_CELL = ("rows", "n", "n_no_interval")
_PER_LEVEL = ("n_below", "n_above", "n_unbounded", "n_finite", "width", "overshoot")
_SUMS = (*_PER_CELL, *_PER_LEVEL)
# The index of the grouping, its values (null for its pool), and the index of the alpha.
_SEGMENT = ("position", "key_values", "level")


def segment_counts(
    issued: DataFrame, spec: Spec, thresholds: Thresholds, groupings: Sequence[Grouping]
) -> DataFrame:
    """A row for each `_SEGMENT`: its `_SUMS`, and what `stats.evidence.weigh` reads."""
    plain = {name: f"k{i}" for i, name in enumerate(columns_of([*groupings, *spec.protected]))}
    cells, _ = materialise(_cells(issued, spec, plain))
    members = _members(cells, spec, groupings, plain)
    return _segments(_with_expectations(members, spec, thresholds), spec)


def _count(condition: Column) -> Column:
    return F.sum(F.when(condition, 1).otherwise(0))


def _cells(issued: DataFrame, spec: Spec, plain: dict[str, str]) -> DataFrame:
    """The keys, `level` and `_SUMS`."""
    given = Issued(spec, 0, columns.number(issued, spec.label))
    rows = issued.select(
        *(columns.key(issued, name).alias(key) for name, key in plain.items()),
        *(name for names in spec.answer_columns for name in names.values()),
        given.is_unusable.alias("is_unusable"),
        # Null where the row is not judged, so that it neither hits nor misses.
        F.when(given.is_judged, columns.number(issued, spec.label)).alias("y"),
    )
    has_label = F.col("y").isNotNull()
    sums = {"rows": F.count("*"), "n": F.count("y"), "n_no_interval": _count(F.col("is_unusable"))}
    levels = []
    for level in range(len(spec.alphas)):
        answer = Issued(spec, level, F.col("y"))
        is_finite = has_label & (answer.size < math.inf)
        at_level = {
            **{f"n_{way}": _count(is_missed) for way, is_missed in answer.misses.items()},
            "n_unbounded": _count(has_label & answer.is_unbounded),
            "n_finite": _count(is_finite),
            "width": F.sum(F.when(is_finite, answer.size).otherwise(0.0)),
            "overshoot": F.sum(F.when(is_finite, answer.overshoot).otherwise(0.0)),
        }
        sums |= {f"{name}{level}": total for name, total in at_level.items()}
        fields = ", ".join(f"{name}{level} AS {name}" for name in _PER_LEVEL)
        levels.append(f"struct({level} AS level, {fields})")
    return (
        rows.groupBy(*plain.values())
        .agg(*(total.alias(name) for name, total in sums.items()))
        .where("rows > 0")
        .selectExpr(*plain.values(), *_PER_CELL, f"inline(array({', '.join(levels)}))")
    )


def _members(
    cells: DataFrame, spec: Spec, groupings: Sequence[Grouping], plain: dict[str, str]
) -> DataFrame:
    """Each cell once for each grouping: `_SEGMENT`, `unit_grouping`, `unit` and `_SUMS`."""
    memberships = []
    for position, grouping in enumerate(groupings):
        # A protected group answers to its own threshold, any other segment to `group_by`'s.
        unit = grouping if grouping in spec.protected else spec.group_by
        segments = [sql_texts(plain[name] for name in grouping)]
        if grouping and unit == grouping and spec.small_groups == "pool":
            segments.append(f"if(true, NULL, {segments[0]})")  # Kept if the cell proves pooled.
        memberships += [
            f"struct({position} AS position, {values} AS key_values,"
            f" {spec.protected.index(unit)} AS unit_grouping,"
            f" {sql_texts(plain[name] for name in unit)} AS unit)"
            for values in segments
        ]
    return cells.selectExpr(*_SUMS, "level", f"inline(array({', '.join(memberships)}))")


def _own_units(spec: Spec, thresholds: Thresholds) -> DataFrame:
    """Each group that has a threshold of its own."""
    names = sql_texts(sql_text(grouping_name(grouping)) for grouping in spec.protected)
    alphas = f"array({', '.join(map(sql_double, spec.alphas))})"
    return thresholds.table.where(f"status = 'ok' AND side = '{spec.sides[0]}'").selectExpr(
        f"int(array_position({names}, grouping) - 1) AS unit_grouping",
        "map_values(group_key) AS unit",
        f"int(array_position({alphas}, alpha) - 1) AS level",
        "n + 1 AS own_draws",
        f"{len(spec.sides)} * (n + 1 - rank) AS own_misses",
    )


def _with_expectations(members: DataFrame, spec: Spec, thresholds: Thresholds) -> DataFrame:
    """Add that the unit's thresholds miss `misses` in `draws` (n + 1), null if it has none."""
    pool_draws, pool_misses = [], []
    for grouping in spec.protected:
        pools = [thresholds.shared(grouping, alpha, spec.sides[0]) for alpha in spec.alphas]
        draws = (f"{p.n + 1}L" if p else "bigint(NULL)" for p in pools)
        misses = (len(spec.sides) * (p.n + 1 - p.rank) if p and p.rank else 0 for p in pools)
        pool_draws.append(pick(draws, by="level"))
        pool_misses.append(pick((f"{count}L" for count in misses), by="level"))
    units = as_lookup(_own_units(spec, thresholds), thresholds.rows)
    return (
        members.join(units, ["unit_grouping", "unit", "level"], "left")
        .selectExpr(
            *_SEGMENT,
            *_SUMS,
            "if(own_draws IS NULL, NULL, unit) AS unit",
            f"coalesce(own_draws, {pick(pool_draws, by='unit_grouping')}) AS draws",
            f"coalesce(own_misses, {pick(pool_misses, by='unit_grouping')}) AS misses",
        )
        .selectExpr("*", "unit IS NULL AND draws IS NOT NULL AS pooled")
        .where("key_values IS NOT NULL OR pooled")
    )


def _segments(members: DataFrame, spec: Spec) -> DataFrame:
    """A unit's true miss rate is a Beta. All of its rows share that one draw, so its variance
    counts once for each pair of them: `pair_noise`.
    """
    totals = [F.expr(f"sum({name}) AS {name}") for name in _SUMS]
    rate = "(least(misses, draws - 1) / draws)"
    # Another grouping can leave a row unbounded though its unit has a threshold.
    bounded = "(n - n_unbounded)"
    return (
        members.groupBy(*_SEGMENT, "unit", "draws", "misses", "pooled")
        .agg(*totals)
        .groupBy(*_SEGMENT)
        .agg(
            *totals,
            F.expr("max(pooled) AS pooled"),
            F.expr(f"sum(if(draws IS NULL, 0L, {bounded})) AS n_tested"),
            F.expr(f"sum({bounded} * {rate}) AS expected_misses"),
            F.expr(f"sum(pow({bounded}, 2) * {rate} * (1 - {rate}) / (draws + 1)) AS pair_noise"),
        )
        .selectExpr(
            "*",
            "n - n_below - n_above AS n_covered",
            f"{pick(map(sql_double, spec.alphas), by='level')} AS alpha",
        )
    )
