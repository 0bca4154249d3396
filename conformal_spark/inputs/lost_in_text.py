"""Text values that the calibration knew, and that writing a CSV or JSON file may have changed."""

import uuid
from collections.abc import Collection, Iterable

from pyspark.sql import DataFrame, SparkSession

from conformal_spark.errors import ConformalError
from conformal_spark.inputs.opening import open_source
from conformal_spark.settings.job import Source
from conformal_spark.spark import columns
from conformal_spark.spark.frames import one_row, sql_name

_HEAD_ROWS = 100
_FEWEST_ROWS = 20


def refuse_codes_as_floats(frame: DataFrame, names: list[str], source: Source) -> None:
    """pandas writes the code 7 as 7.0 in a column with gaps, and a model would not know it."""
    suspects = _only_whole_floats(frame.limit(_HEAD_ROWS), names, or_nothing=True)
    for name in _only_whole_floats(frame, suspects, or_nothing=False):
        raise ConformalError(
            f"{source.name}: every value of column '{name}' ends in .0, as when codes have passed "
            "through a column of floats, but it was text in the calibration. Write it as text or "
            f"integers or, if the codes are spelled like that, set `types: {{{name}: string}}`."
        )


def _only_whole_floats(frame: DataFrame, names: list[str], or_nothing: bool) -> list[str]:
    tests = [
        f"coalesce(bool_and({name} RLIKE '^-?[0-9]+[.]0$'), {or_nothing})"
        f" AND count({name}) NOT BETWEEN count(*) AND {_FEWEST_ROWS - 1}"
        for name in map(sql_name, names)
    ]
    found = one_row(frame, *tests) if names else ()
    return [name for name, is_so in zip(names, found, strict=True) if is_so]


def with_empty_text(frame: DataFrame, names: Iterable[str], source: Source) -> list[str]:
    """Those of the columns that hold an empty string, as opposed to null."""
    if source.file_format == "csv" and not source.option("nullValue"):
        return []
    texts = [name for name in names if columns.value_kind(frame, name) == "string"]
    return [n for n in texts if not frame.where(columns.column(frame, n) == "").isEmpty()]


def refuse_ambiguous_gaps(spark: SparkSession, source: Source, names: Collection[str]) -> None:
    """`names` are the calibration's columns `with_empty_text`."""
    if source.file_format != "csv" or not names:
        return
    if source.option("nullValue"):
        # With a mark that no cell has, only bare empty cells are null.
        options = {k: v for k, v in source.options.items() if k.lower() != "nullvalue"}
        source = source.model_copy(update={"options": options | {"nullValue": uuid.uuid4().hex}})
    rows = open_source(spark, source, (), {}).frame
    for name in names:
        if not rows.where(columns.column(rows, name).isNull()).isEmpty():
            raise ConformalError(
                f"{source.name}: column '{name}' has empty cells, which may be missing values or "
                'the empty text that the calibration has there. Write empty text as "" and '
                "missing values as NA, and set `options: {nullValue: NA}`; or use Parquet."
            )
