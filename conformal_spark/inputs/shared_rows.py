"""Find the rows that two inputs both select from the same files or table."""

import math
import re
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.inputs.needs import Needs
from conformal_spark.inputs.selection import Selection
from conformal_spark.inputs.sources import select_from, typed
from conformal_spark.settings.spec import folded
from conformal_spark.spark import columns
from conformal_spark.spark.frames import one_row, sql_name

CONTENT = "__content"


def overlap(first: Selection, second: Selection) -> bool:
    """Whether the two may read the same files or table."""
    is_suspect = first.files.keys() & second.files.keys() or any(
        one.could_read_anything for one in (first, second)
    )
    are_tables = first.source.table and second.source.table
    if not ((is_suspect or are_tables) and first.opened and second.opened):
        return False
    return bool(is_suspect) or first.opened.frame.sameSemantics(second.opened.frame)


def shared_rows(
    first: Selection, second: Selection, label: str, key: Sequence[str]
) -> DataFrame | None:
    """The rows of `first` that `second`, which overlaps it, has too. None if there are none."""
    assert first.opened and second.opened
    ours, theirs = first.opened.frame, second.opened.frame
    if first.source.table and second.source.table:
        is_one_source = ours.sameSemantics(theirs)
    else:
        is_one_source = (
            first.files.keys() == second.files.keys() and first.knows_files and second.knows_files
        )
    if is_one_source and ours.columns == theirs.columns:
        return _passing_both(first, second)
    return _with_equal_content(first, second, label, key)


def _passing_both(first: Selection, second: Selection) -> DataFrame:
    """One scan, which Spark often prunes to nothing."""
    assert first.opened
    ours = first.source.where or "true"
    theirs = re.sub(r":run_id\b", ":other_run_id", second.source.where or "true")
    both = first.source.model_copy(
        update={
            "where": f"(\n{ours}\n) AND (\n{second.source.where or 'true'}\n)",
            "types": second.source.types | first.source.types,
        }
    )
    # Side by side, not joined by AND, so that a seeded rand() sees every row in both.
    flagged = select_from(
        typed(first.opened, both, Needs()),
        "",
        {"run_id": first.run_id, "other_run_id": second.run_id},
        added=f", (\n{ours}\n) AS __first, (\n{theirs}\n) AS __second",
    )
    return flagged.where("__first AND __second")


def _with_equal_content(
    first: Selection, second: Selection, label: str, key: Sequence[str]
) -> DataFrame | None:
    """For a folder and one of its files, a table and its path, or views of one table."""
    files = first.files.keys() & second.files.keys()
    ours, theirs = (one.rows(Needs(numbers=[label]), files) for one in (first, second))
    identifying = set(map(folded, [label, *key]))
    common = [name for name in columns.own_names(ours) if columns.has_column(theirs, name)]
    if not identifying & set(map(folded, common)):
        return None  # Neither the label nor a key: the rows cannot be judged ones.
    alike = [
        name
        for name in common
        if folded(name) in identifying
        or columns.is_compatible(_carried_kind(ours, name), _carried_kind(theirs, name))
    ]
    # Views may differ in a column that they compute, such as a literal or a rounded number.
    passed_on = [
        name
        for name in alike
        if folded(name) in identifying or not (first.computes(name) or second.computes(name))
    ]
    for names in [alike] if passed_on == alike else [alike, passed_on]:
        sides = [side.select("*", content_of(side, names)) for side in (ours, theirs)]
        copies = (side.select(CONTENT, F.lit(1).alias("copies")) for side in sides)
        if (first.knows_files and second.knows_files) or not is_coincidence(*copies):
            return sides[0].join(sides[1].select(CONTENT), CONTENT, "left_semi")
    return None


def _carried_kind(rows: DataFrame, name: str) -> str:
    return rows.select(columns.carried(rows, name)).dtypes[0][1]


def content_of(rows: DataFrame, names: Sequence[str]) -> Column:
    """A hash of each row's values, whatever the width of its numbers."""
    parts = []
    for name in names:
        value, kind = columns.carried(rows, name), columns.kind_of(_carried_kind(rows, name))
        parts += [
            value.cast("double" if kind in ("bigint", "double") else "string"),
            value.isNull(),
        ]
    return F.xxhash64(*parts).alias(CONTENT)


def is_coincidence(ours: DataFrame, theirs: DataFrame) -> bool:
    """Whether rows are alike across the sides no more often than within them.

    Each side has CONTENT and `copies`. Their columns may lack what tells rows apart.
    """
    sides = ours.selectExpr(CONTENT, "copies AS a", "0 AS b").union(
        theirs.selectExpr(CONTENT, "0", "copies")
    )
    copies = sides.groupBy(CONTENT).agg(F.sum("a").alias("a"), F.sum("b").alias("b"))
    n, m, across, within = one_row(
        copies,
        *("sum(a)", "sum(b)"),
        *("count_if(a = 1 AND b = 1)", "count_if(a + b = 2 AND a != 1)"),
    )
    if not (n and m):
        return True
    # The odds that two different rows which are alike fall on different sides.
    odds = 2 * n * m / (n * n + m * m)
    return bool(across <= within * odds + 5 * math.sqrt(within * odds * (1 + odds)))


def with_key_in(rows: DataFrame, others: DataFrame, key: tuple[str, ...]) -> DataFrame:
    """The rows whose key is among the others'. All of them, if the key is derived only later."""
    if not all(columns.has_column(frame, name) for name in key for frame in (rows, others)):
        return rows
    plain = [f"__key{index}" for index in range(len(key))]

    def keys(frame: DataFrame) -> dict:
        texts = (columns.carried(frame, name).cast("string") for name in key)
        return dict(zip(plain, texts, strict=True))

    wanted = others.withColumns(keys(others)).select(*map(sql_name, plain))
    return rows.withColumns(keys(rows)).join(wanted, plain, "left_semi")
