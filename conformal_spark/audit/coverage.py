"""Count covered rows for every segment, from one scan."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.settings.spec import Grouping, Spec, columns_of, grouping_name
from conformal_spark.spark import columns
from conformal_spark.spark.frames import (
    INFINITY,
    as_lookup,
    materialise,
    sql_double,
    sql_text,
    sql_texts,
)
from conformal_spark.thresholds.issuing import is_unbounded
from conformal_spark.thresholds.table import Thresholds, by_level

_PER_CELL = ("rows", "n", "n_no_interval")
_PER_LEVEL = ("n_below", "n_above", "n_unbounded", "n_finite", "width", "overshoot")
_SUMS = (*_PER_CELL, *_PER_LEVEL)


def is_judged(label: str, suffix: str) -> str:
    """SQL: the row has both a label and an interval."""
    return f"(abs({label}) < {INFINITY} AND interval_lower{suffix} IS NOT NULL)"


def segment_counts(
    issued: DataFrame, spec: Spec, thresholds: Thresholds, groupings: Sequence[Grouping]
) -> DataFrame:
    """Sums for each grouping (by index, as `position`), segment and alpha.

    The scan counts cells: all key columns crossed. Segments are sums of cells. `n_tested`,
    `expected_misses` and `pair_noise` describe the calibration groups behind a segment's rows.
    """
    plain = {name: f"k{i}" for i, name in enumerate(columns_of([*groupings, *spec.protected]))}
    cells, _ = materialise(_cells(issued, spec, plain))
    memberships = []
    for position, grouping in enumerate(groupings):
        # A protected group answers to its own threshold, any other segment to `group_by`'s.
        unit = grouping if grouping in spec.protected else spec.group_by
        for_pool = [False, True] if grouping and unit == grouping and _pools(spec) else [False]
        for is_pool in for_pool:
            values = sql_texts(plain[name] for name in grouping)
            memberships.append(
                f"struct({position} AS position, if({is_pool}, NULL, {values}) AS key_values,"
                f" {spec.protected.index(unit)} AS unit_grouping,"
                f" {sql_texts(plain[name] for name in unit)} AS unit)"
            )
    members = cells.selectExpr(*_SUMS, "level", f"inline(array({', '.join(memberships)}))")
    return _sum_over_units(members, spec, thresholds)


def _pools(spec: Spec) -> bool:
    return spec.small_groups == "pool"


def _cells(issued: DataFrame, spec: Spec, plain: dict[str, str]) -> DataFrame:
    rows = issued.select(
        *(columns.key(issued, name).alias(key) for name, key in plain.items()),
        columns.number(issued, spec.label).alias("y"),
        *(f"interval_{end}{s}" for s in spec.suffixes for end in ("lower", "upper", "status")),
    )
    first = spec.suffixes[0]
    # Null stands for "not judged" and "not finite", which the aggregates then skip.
    rows = rows.withColumns(
        {
            "unusable": F.expr(f"interval_lower{first} IS NULL OR abs(y) = {INFINITY}"),
            "y": F.expr(f"if({is_judged('y', first)}, y, NULL)"),
        }
    )
    sums = ["count(*) AS rows", "count(y) AS n", "sum(if(unusable, 1L, 0L)) AS n_no_interval"]
    levels = []
    for level, suffix in enumerate(spec.suffixes):
        lower, upper, width = f"interval_lower{suffix}", f"interval_upper{suffix}", f"w{level}"
        finite = f"y IS NOT NULL AND {upper} - {lower} < {INFINITY}"
        rows = rows.withColumn(width, F.expr(f"if({finite}, {upper} - {lower}, NULL)"))
        terms = (
            f"if(y < {lower}, 1L, 0L)",
            f"if(y > {upper}, 1L, 0L)",
            f"if(y IS NOT NULL AND {is_unbounded(suffix)}, 1L, 0L)",
            f"if({width} IS NULL, 0L, 1L)",
            f"coalesce({width}, 0D)",
            f"if({width} IS NULL, 0D, greatest({lower} - y, y - {upper}, 0D))",
        )
        sums += [f"sum({term}) AS {n}{level}" for n, term in zip(_PER_LEVEL, terms, strict=True)]
        fields = ", ".join(f"{name}{level} AS {name}" for name in _PER_LEVEL)
        levels.append(f"struct({level} AS level, {fields})")
    return (
        rows.groupBy(*plain.values())
        .agg(*map(F.expr, sums))
        .where("rows > 0")
        .selectExpr(*plain.values(), *_PER_CELL, f"inline(array({', '.join(levels)}))")
    )


def _units(spec: Spec, thresholds: Thresholds) -> DataFrame:
    """Each group with a threshold of its own: n + 1, and the misses that it allows in n + 1."""
    names = sql_texts(sql_text(grouping_name(grouping)) for grouping in spec.protected)
    alphas = f"array({', '.join(map(sql_double, spec.alphas))})"
    return thresholds.table.where(f"status = 'ok' AND side = '{spec.sides[0]}'").selectExpr(
        f"int(array_position({names}, grouping) - 1) AS unit_grouping",
        "map_values(group_key) AS unit",
        f"int(array_position({alphas}, alpha) - 1) AS level",
        "n + 1 AS own_slots",
        f"{len(spec.sides)} * (n + 1 - rank) AS own_misses",
    )


def _sum_over_units(members: DataFrame, spec: Spec, thresholds: Thresholds) -> DataFrame:
    """A unit is a calibration group or pool. Its threshold misses `misses` of n + 1 `slots` on
    average, with the variance of a Beta; `pair_noise` adds that up over pairs of evaluated rows.
    """
    pool_slots, pool_misses = [], []
    for grouping in spec.protected:
        pools = [thresholds.shared(grouping, alpha, spec.sides[0]) for alpha in spec.alphas]
        pool_slots.append(by_level(f"{p.n + 1}L" if p else "bigint(NULL)" for p in pools))
        pool_misses.append(
            by_level(
                f"{len(spec.sides) * (p.n + 1 - p.rank)}L" if p and p.rank else "0L" for p in pools
            )
        )
    units = as_lookup(_units(spec, thresholds), thresholds.rows)
    joined = (
        members.join(units, ["unit_grouping", "unit", "level"], "left")
        .selectExpr(
            *_SUMS,
            *("position", "key_values", "level"),
            "if(own_slots IS NULL, NULL, unit) AS unit",
            f"coalesce(own_slots, array({', '.join(pool_slots)})[unit_grouping]) AS slots",
            f"coalesce(own_misses, array({', '.join(pool_misses)})[unit_grouping]) AS misses",
        )
        .selectExpr("*", "unit IS NULL AND slots IS NOT NULL AS pooled")
        .where("key_values IS NOT NULL OR pooled")
    )
    segment = ("position", "key_values", "level")
    totals = [F.expr(f"sum({name}) AS {name}") for name in _SUMS]
    rate = "(least(misses, slots - 1) / slots)"
    # Another grouping can leave a row unbounded though its unit has a threshold.
    bounded = "(n - n_unbounded)"
    return (
        joined.groupBy(*segment, "unit", "slots", "misses", "pooled")
        .agg(*totals)
        .groupBy(*segment)
        .agg(
            *totals,
            F.expr("max(pooled) AS pooled"),
            F.expr(f"sum(if(slots IS NULL, 0L, {bounded})) AS n_tested"),
            F.expr(f"sum({bounded} * {rate}) AS expected_misses"),
            F.expr(f"sum(pow({bounded}, 2) * {rate} * (1 - {rate}) / (slots + 1)) AS pair_noise"),
        )
        .selectExpr(
            "*",
            "n - n_below - n_above AS n_covered",
            f"{by_level(map(sql_double, spec.alphas))} AS alpha",
        )
    )
