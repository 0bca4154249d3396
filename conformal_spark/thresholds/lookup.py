"""Join each row to the thresholds of its groups."""

from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.answers import STATUSES, Entry, highest
from conformal_spark.settings.names import Grouping, grouping_name
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.frames import as_lookup, sql_double, sql_name, sql_text, sql_texts
from conformal_spark.spark.ops import SPARK
from conformal_spark.thresholds.table import Thresholds

# Comparing a key with a few constants is faster than looking it up in a broadcast table.
INLINE_ROWS = 24


def attach_thresholds(
    frame: DataFrame,
    spec: Spec,
    thresholds: Thresholds,
    groupings: Sequence[Grouping],
    renamed: Mapping[str, str] | None = None,
) -> tuple[DataFrame, list[Entry]]:
    """The frame with hidden lookup columns, and each row's entry at each alpha."""
    found: list[list[Entry]] = [[] for _ in spec.alphas]
    for index, grouping in enumerate(groupings):
        prefix = f"__g{index}"
        if grouping:
            names = [(renamed or {}).get(name, name) for name in grouping]
            frame = _join(frame, names, spec, thresholds, grouping, prefix)
        for level, alpha in enumerate(spec.alphas):
            entry = thresholds.otherwise(grouping, alpha, spec.sides)
            found[level].append(_joined_or(entry, prefix, level) if grouping else entry)
    return frame, [highest(SPARK, entries) for entries in found]


def _joined_or(otherwise: Entry, prefix: str, level: int) -> Entry:
    """The columns that `_join` added are null for an unseen group."""
    thresholds = {
        side: F.expr(f"coalesce({prefix}_{side}{level}, {sql_double(threshold)})")
        for side, threshold in otherwise.thresholds.items()
    }
    return Entry(thresholds, F.expr(f"coalesce({prefix}_state{level}, {otherwise.status})"))


def _join(
    frame: DataFrame,
    names: Sequence[str],
    spec: Spec,
    thresholds: Thresholds,
    grouping: Grouping,
    prefix: str,
) -> DataFrame:
    # Keys are stored as text. Casting them back, not the rows forward, keeps the join cheap.
    conditions = [f"grouping = {sql_text(grouping_name(grouping))}", "status != 'pool'"]
    keys, own_keys = [], []
    tallies = thresholds.tallies_of(grouping)
    for index, (stored, name) in enumerate(zip(grouping, names, strict=True)):
        field, text = columns.field(frame, name), f"group_key[{sql_text(stored)}]"
        own, typed = sql_name(field.name), f"try_cast({text} AS {field.dataType.simpleString()})"
        if columns.key_kind(frame, name) == "string":
            own, typed = f"cast({own} AS string)", text
        else:
            # A stored integer too wide for this column must not turn into the null group.
            conditions.append(f"({text} IS NULL OR {typed} IS NOT NULL)")
        keys.append(F.expr(f"{typed} AS {prefix}_key{index}"))
        own_keys.append(own)

    state = f"int(array_position({sql_texts(map(sql_text, STATUSES))}, status) - 1)"
    values = {}
    for level, alpha in enumerate(spec.alphas):
        at_level = f"alpha = {sql_double(alpha)}"
        values[f"{prefix}_state{level}"] = f"if({at_level}, {state}, NULL)"
        for side in spec.sides:
            values[f"{prefix}_{side}{level}"] = (
                f"if({at_level} AND side = '{side}', threshold, NULL)"
            )
    rows = thresholds.table.where(" AND ".join(conditions))
    if len(spec.alphas) == len(spec.sides) == 1:
        wide = rows.select(*keys, *(F.expr(f"{sql} AS {name}") for name, sql in values.items()))
    else:
        wide = rows.groupBy(*keys).agg(*(F.expr(f"max({sql}) AS {n}") for n, sql in values.items()))
    groups = sum(tally.groups for tally in tallies)
    if 0 < groups <= INLINE_ROWS:
        return _inline(frame, own_keys, wide, prefix)
    equals = "<=>" if any(tally.has_null_key for tally in tallies) else "="
    matches = [f"{own} {equals} {prefix}_key{index}" for index, own in enumerate(own_keys)]
    return frame.join(as_lookup(wide, groups), F.expr(" AND ".join(matches)), "left")


def _inline(frame: DataFrame, keys: Sequence[str], lookup: DataFrame, prefix: str) -> DataFrame:
    """A left join with a few rows, whose first columns are the keys, written as constants."""
    key_columns, value_columns = lookup.dtypes[: len(keys)], lookup.dtypes[len(keys) :]
    # As hex, a key survives the trip through Python whatever its bytes are.
    as_hex = (f"hex(string({name})) AS {name}" for name, _ in key_columns)
    rows = lookup.selectExpr(*as_hex, *(name for name, _ in value_columns)).collect()
    cases = ["WHEN false THEN 0"]
    for place, row in enumerate(rows):
        tests = (
            f"{own} IS NULL"
            if row[name] is None
            else f"{own} = cast(string(X'{row[name]}') AS {kind})"
            for own, (name, kind) in zip(keys, key_columns, strict=True)
        )
        cases.append(f"WHEN {' AND '.join(tests)} THEN {place}")
    values = []
    for name, kind in value_columns:
        items = ("NULL" if row[name] is None else sql_double(row[name]) for row in rows)
        values.append(f"cast(array({', '.join(items)}) AS array<{kind}>)[{prefix}] AS {name}")
    placed = frame.selectExpr("*", f"CASE {' '.join(cases)} END AS {prefix}")
    return placed.selectExpr("*", *values)
