"""Find the rows that two inputs both select from the same files or table."""

import math
import os
import re
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from conformal_spark.core import columns
from conformal_spark.core.frames import one_row, sql_name
from conformal_spark.errors import ConformalError
from conformal_spark.io.needs import Needs
from conformal_spark.io.opening import Opened, files_under, open_source
from conformal_spark.io.sources import select_from, typed
from conformal_spark.settings import Source
from conformal_spark.spec import folded

_CONTENT = "__content"


@dataclass(frozen=True)
class Selection:
    """The rows of an input in one run."""

    spark: SparkSession
    source: Source
    run_id: str

    @cached_property
    def files(self) -> dict[str, str]:
        """Each file's true place, with Spark's name for it. Empty if the input is gone."""
        try:
            if self.source.table:
                listed = self.spark.table(self.source.table).inputFiles()
            else:
                listed = files_under(self.spark, self.source)
        except (PySparkException, Py4JJavaError):
            return {}
        return {_true_place(uri): re.sub("^file:/+", "/", uri) for uri in listed}

    @cached_property
    def opened(self) -> Opened | None:
        try:
            return open_source(self.spark, self.source, (), {})
        except ConformalError:
            return None

    def rows(self, within: set[str] | None = None) -> DataFrame:
        """The selected rows; where Spark can tell, only those in the files `within`."""
        if self.opened is None:
            raise ConformalError(f"Cannot read {self.source.name}.")
        frame = typed(self.opened, self.source, Needs())
        if within is not None and self.knows_files:
            file = F.regexp_replace("_metadata.file_path", "^file:/+", "/")
            frame = frame.where(file.isin([self.files[place] for place in within]))
        where = self.source.where or "true"
        return select_from(frame, f"WHERE (\n{where}\n)", {"run_id": self.run_id})

    @cached_property
    def knows_files(self) -> bool:
        """A view does not."""
        assert self.opened
        try:
            return bool(self.opened.frame.select("_metadata.file_path").columns)
        except AnalysisException:
            return False


def _true_place(uri: str) -> str:
    scheme, _, path = unquote(uri).partition(":")
    return os.path.realpath("/" + path.lstrip("/")) if scheme == "file" else path


def shared_rows(first: Selection, second: Selection, identifying: list[str]) -> DataFrame | None:
    """The rows of `first` that `second` has too; None if there can be none.

    Rows that can only be compared by content need one of the `identifying` columns in common.
    """
    common = first.files.keys() & second.files.keys()
    is_one_name = first.source.selection[0] == second.source.selection[0]
    are_tables = bool(first.source.table and second.source.table)
    if not (common or is_one_name or are_tables) or not (first.opened and second.opened):
        return None
    ours, theirs = first.opened.frame, second.opened.frame
    if are_tables:
        is_one_source = ours.sameSemantics(theirs)
    else:
        is_one_source = (
            first.files.keys() == second.files.keys() and first.knows_files and second.knows_files
        )
    if is_one_source and ours.columns == theirs.columns:
        return _passing_both(first, second)
    return _with_equal_content(first, second, set(common), identifying) if common else None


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
    first: Selection, second: Selection, files: set[str], identifying: list[str]
) -> DataFrame | None:
    """For a folder and one of its files, a table and its path, or views of one table."""
    sides = [first.rows(files), second.rows(files)]
    names = [
        name
        for name in columns.own_names(sides[0])
        if columns.has_column(sides[1], name)
        and len({side.select(columns.carried(side, name)).dtypes[0][1] for side in sides}) == 1
    ]
    if not set(map(folded, names)) & set(map(folded, identifying)):
        return None
    ours, theirs = (
        side.withColumn(
            _CONTENT, F.md5(F.struct(*(columns.carried(side, n) for n in names)).cast("string"))
        )
        for side in sides
    )
    if not (first.knows_files and second.knows_files) and _is_coincidence(ours, theirs):
        return None
    return ours.join(theirs.select(_CONTENT), _CONTENT, "left_semi")


def _is_coincidence(ours: DataFrame, theirs: DataFrame) -> bool:
    """A view may hide what tells rows apart. Then rows are alike within each side too."""
    sides = ours.selectExpr(_CONTENT, "1 AS a", "0 AS b").union(
        theirs.selectExpr(_CONTENT, "0", "1")
    )
    copies = sides.groupBy(_CONTENT).agg(F.sum("a").alias("a"), F.sum("b").alias("b"))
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
