"""Find the rows that two inputs both select from the same files or table."""

import math
import re
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.inputs.needs import Needs
from conformal_spark.inputs.selection import Selection
from conformal_spark.inputs.sources import select_from, typed
from conformal_spark.settings.names import folded
from conformal_spark.spark import columns
from conformal_spark.spark.frames import one_row

CONTENT = "__content"
_KEY = "__key"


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
    ours, theirs = (_as_written(one.rows(Needs(numbers=[label]), files)) for one in (first, second))
    identifying = set(map(folded, [label, *key]))
    common = [name for name in ours.columns if columns.has_column(theirs, name)]
    if not identifying & set(map(folded, common)):
        return None  # Neither the label nor a key: the rows cannot be judged ones.
    alike = [
        name
        for name in common
        if folded(name) in identifying
        or columns.is_compatible(columns.value_kind(ours, name), columns.value_kind(theirs, name))
    ]
    # Views may differ in a column that they compute, such as a literal or a rounded number.
    passed_on = [
        name
        for name in alike
        if folded(name) in identifying or not (first.computes(name) or second.computes(name))
    ]
    for names in [alike] if passed_on == alike else [alike, passed_on]:
        sides = [
            side.select("*", content_of(side, names).alias(CONTENT)) for side in (ours, theirs)
        ]
        copies = (side.select(CONTENT, F.lit(1).alias("copies")) for side in sides)
        if (first.knows_files and second.knows_files) or not is_coincidence(*copies):
            return sides[0].join(sides[1].select(CONTENT), CONTENT, "left_semi")
    return None


def _as_written(rows: DataFrame) -> DataFrame:
    """Without the types that one side's `where` gives its text."""
    return rows.select(*(columns.carried(rows, name) for name in columns.own_names(rows)))


def content_of(rows: DataFrame, names: Sequence[str], precision: str = "double") -> Column:
    """A hash of each row's values, whatever the width of its numbers."""
    parts = []
    for name in names:
        is_number = columns.value_kind(rows, name) in ("bigint", "double")
        value = columns.column(rows, name)
        parts += [value.cast(precision if is_number else "string"), value.isNull()]
    return F.xxhash64(*parts)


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


def with_key_in(rows: DataFrame, others: DataFrame, key: Sequence[str]) -> DataFrame:
    """The rows whose key is among the others'. All of them, if the key is derived only later."""
    if not all(columns.has_column(frame, name) for name in key for frame in (rows, others)):
        return rows
    wanted = others.select(_key_text(others, key))
    return rows.select("*", _key_text(rows, key)).join(wanted, _KEY, "left_semi").drop(_KEY)


def with_label(
    scored: DataFrame, labels: DataFrame, key: Sequence[str], label: str
) -> DataFrame | None:
    """The scored rows that have a label, with it. None if the key is derived only later."""
    if not all(columns.has_column(scored, name) for name in key):
        return None
    others = [columns.column(scored, n) for n in scored.columns if folded(n) != folded(label)]
    known = labels.select(_key_text(labels, key), columns.column(labels, label))
    return scored.select(*others, _key_text(scored, key)).join(known, _KEY)


def _key_text(frame: DataFrame, key: Sequence[str]) -> Column:
    return F.array(*(columns.carried(frame, name).cast("string") for name in key)).alias(_KEY)
