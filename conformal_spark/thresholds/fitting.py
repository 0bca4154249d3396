"""From calibration rows to the thresholds table."""

import math
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.errors import ConformalError, listed
from conformal_spark.selection.narrowing import INPUT_CHANGED, keyed_apart
from conformal_spark.selection.quantiles import order_statistics
from conformal_spark.settings.names import Grouping
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.frames import (
    INFINITY,
    as_lookup,
    fail,
    local_frame,
    materialise,
    one_row,
    sql_double,
    sql_text,
    sql_texts,
    union,
)
from conformal_spark.spark.ops import SPARK
from conformal_spark.thresholds.groups import groups_of_thresholds
from conformal_spark.thresholds.table import Thresholds, naming, pick
from conformal_spark.thresholds.unusable import (
    check_invalid_groups,
    check_invalid_share,
    may_spoil_a_group,
)


def key_names(spec: Spec) -> dict[str, str]:
    """Plain stand-ins for the group columns, whose own names can be anything."""
    return {name: f"k{index}" for index, name in enumerate(spec.group_columns)}


def essentials(frame: DataFrame, spec: Spec) -> DataFrame:
    """Only the keys, `y`, and a column for each role. `frame` has its predictions and bins."""
    keys = [columns.key(frame, name).alias(plain) for name, plain in key_names(spec).items()]
    label = _checked_label(frame, spec)
    roles = columns.roles(frame, spec)
    return frame.select(*keys, label.alias("y"), *(c.alias(role) for role, c in roles.items()))


def _checked_label(frame: DataFrame, spec: Spec) -> Column:
    """A label that the intervals could never hold stops the job."""
    label, faults = columns.number(frame, spec.label), {}
    if spec.bounds != (None, None):
        floor, ceiling = spec.bounds
        faults[f"a value outside bounds {list(spec.bounds)}. Widen `bounds`"] = ~label.between(
            -math.inf if floor is None else floor, math.inf if ceiling is None else ceiling
        )
    if spec.whole_numbers:
        faults["a fractional value. Remove `whole_numbers`"] = label != F.rint(label)
    checked = label
    for fault, has_it in faults.items():
        complaint = fail(f"The label '{spec.label}' has {fault}, or correct the data.")
        checked = F.when(has_it & (F.abs(label) < math.inf), complaint).otherwise(checked)
    return checked


def role_values(spec: Spec, level: int) -> dict[str, Column]:
    """Of the rows from `essentials`, at one alpha."""
    return spec.at_level(level, {role: F.col(role) for role in spec.roles})


def is_usable(spec: Spec) -> Column:
    """Whether a row from `essentials` has a score."""
    roles = {role: F.col(role) for role in spec.roles}
    return spec.output_kind.is_usable(SPARK, roles) & (F.abs("y") < math.inf)


def score_of(spec: Spec, slot: str, level: int = 0) -> Column:
    """Of a row from `essentials`."""
    return spec.output_kind.score(SPARK, role_values(spec, level), F.col("y"), slot)


def _scores(rows: DataFrame, spec: Spec, level: int) -> DataFrame:
    """The keys, `tail` if there are two, and `score`, which is null for an unusable row."""
    keys, usable = key_names(spec).values(), is_usable(spec)
    by_side = [F.when(usable, score_of(spec, slot, level)) for slot in spec.output_kind.slots]
    if len(by_side) == 1:
        return rows.select(*keys, by_side[0].alias("score"))
    return rows.select(*keys, F.posexplode(F.array(*by_side)).alias("tail", "score"))


def fit_thresholds(rows: DataFrame, spec: Spec) -> Thresholds:
    """`rows` comes from `essentials`."""
    # Alphas that share their scores are fitted together.
    parts = [spec]
    if spec.has_band_per_alpha:
        needed = enumerate(spec.rows_needed)
        parts = [spec.only(level).replace(min_group_size=size) for level, size in needed]
    table = union(
        _fit_grouping(_scores(rows, spec, level), part, grouping)
        for level, part in enumerate(parts)
        for grouping in spec.protected
    )
    thresholds = Thresholds.of(table.localCheckpoint(eager=False))
    _check(thresholds, spec)
    return thresholds


def row_counts(thresholds: Thresholds, spec: Spec) -> tuple[int, int]:
    """The calibration's usable and excluded rows."""
    tallies = thresholds.tallies_of(spec.group_by, alpha=spec.alphas[0], side=spec.sides[0])
    groups = [tally for tally in tallies if tally.status != "pool"]
    return sum(t.n * t.groups for t in groups), sum(t.n_excluded for t in groups)


def _fit_grouping(scores: DataFrame, spec: Spec, grouping: Grouping) -> DataFrame:
    group_keys = [key_names(spec)[name] for name in grouping]
    tail = ["tail"] if len(spec.sides) == 2 else []
    groups = order_statistics(scores, [*group_keys, *tail], spec.rank_rules)
    small = "n < " + pick((f"{rows}L" for rows in spec.rows_needed), by="level")
    pool, borrowed = None, "NULL"
    if spec.small_groups == "pool" and grouping:
        groups, count = materialise(groups)
        pool, borrowed = _pool(scores, groups, count, [*group_keys, *tail], tail, spec)
    table = groups.selectExpr(
        f"{sql_texts(group_keys)} AS key_values",
        *tail,
        *("level", "n", "n_excluded"),
        f"if({small}, NULL, rank) AS rank",
        f"if({small}, coalesce({borrowed}, {INFINITY}), threshold) AS threshold",
        f"CASE WHEN NOT {small} THEN 'ok' WHEN {borrowed} IS NULL THEN 'small_group'"
        " ELSE 'pooled' END AS status",
    )
    return (table if pool is None else table.unionByName(pool)).selectExpr(
        *naming(sql_texts(map(sql_text, grouping)), "key_values"),
        f"{pick(map(sql_double, spec.alphas), by='level')} AS alpha",
        f"{sql_texts(map(sql_text, spec.sides))}[{'tail' if tail else 0}] AS side",
        *("n", "n_excluded", "rank", "threshold", "status"),
    )


def _pool(
    scores: DataFrame,
    groups: DataFrame,
    count: int,
    keys: Sequence[str],
    tail: Sequence[str],
    spec: Spec,
) -> tuple[DataFrame, str]:
    """The pool's own threshold rows, and SQL for the threshold that a small group borrows.

    Groups of exactly t rows feed the pool without using it. That keeps the rule symmetric in the
    new row: see docs/guarantees.md.
    """
    rare = groups.where(f"level = 0 AND n <= {spec.rows_needed[0]}")
    wanted, is_match = keyed_apart(rare.select(*keys), keys)
    pooled = scores.join(as_lookup(wanted, count), is_match, "left_semi")
    found = [row.asDict() for row in order_statistics(pooled, tail, spec.rank_rules).collect()]
    if sum(r["n"] for r in found if not r["level"]) != one_row(rare, "coalesce(sum(n), 0)")[0]:
        raise ConformalError(INPUT_CHANGED)
    borrowed = "CASE WHEN false THEN double(NULL)"
    for row in found:
        row["status"] = "pool"
        if row["rank"] > row["n"]:
            row["rank"] = None
        else:
            matches = " AND ".join(f"{name} = {row[name]}" for name in ("level", *tail))
            borrowed += f" WHEN {matches} THEN {sql_double(row['threshold'])}"
    schema = (
        f"key_values array<string>, {'tail int,' if tail else ''} level int, n bigint, "
        "n_excluded bigint, rank bigint, threshold double, status string"
    )
    return local_frame(scores.sparkSession, found, schema), f"{borrowed} END"


def _check(thresholds: Thresholds, spec: Spec) -> None:
    usable, excluded = row_counts(thresholds, spec)
    check_invalid_share(excluded, usable + excluded, spec, "calibration")
    if may_spoil_a_group(excluded, spec):
        check_invalid_groups(groups_of_thresholds(thresholds, spec), spec, "calibration")
    if spec.small_groups != "fail":
        return
    needed, strictest = spec.rows_needed[spec.strictest], spec.alphas[spec.strictest]
    where = {"alpha": strictest, "side": spec.sides[0], "status": "small_group"}
    count = sum(t.groups for g in spec.protected for t in thresholds.tallies_of(g, **where))
    if count:
        small = thresholds.table.where(f"n < {needed} AND alpha = {sql_double(strictest)}")
        names = small.where(F.col("side") == spec.sides[0]).orderBy("n", "segment").take(10)
        examples = listed(f"{r.grouping} = {r.segment} needs {needed - r.n:,} more" for r in names)
        raise ConformalError(
            f"{count:,} group(s) have fewer than the {needed:,} calibration rows that a threshold "
            f"needs: {examples}. Add rows, merge those groups, or change `small_groups`."
        )
