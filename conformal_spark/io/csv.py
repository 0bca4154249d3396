"""Read CSV as text, refusing what Spark would misread in silence."""

from collections.abc import Iterable

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from conformal_spark.core.columns import has_column
from conformal_spark.core.frames import fail, sql_name
from conformal_spark.errors import ConformalError, did_you_mean, listed
from conformal_spark.settings import Source

_DEFAULTS = {
    "header": "true",
    "escape": '"',
    "multiLine": "true",
    "ignoreLeadingWhiteSpace": "true",
    "ignoreTrailingWhiteSpace": "true",
}
_STRICT = {"mode": "FAILFAST", "enforceSchema": "false", "inferSchema": "false"}
_SEPARATORS = {";": '";"', "\t": '"\\t"', "|": '"|"', ",": '","'}


def read_csv(spark: SparkSession, source: Source, required: Iterable[str]) -> DataFrame:
    reader = spark.read.options(**_DEFAULTS)
    if source.ending == "tsv" and "delimiter" not in source.options:
        reader = reader.option("sep", "\t")
    frame = reader.options(**source.options).options(**_STRICT).csv(source.name)
    _check_header(frame, source, required)
    whole_row = F.concat_ws("", *map(sql_name, frame.columns))
    undecodable = fail(
        f"{source.name} is not in the expected encoding. Save it as UTF-8, or name its encoding "
        "on the input, such as `options: {encoding: ISO-8859-1}`."
    )
    # Spreadsheets save an empty row as a line of separators.
    return frame.where(F.when(whole_row.contains("\ufffd"), undecodable).otherwise(whole_row != ""))


def _check_header(frame: DataFrame, source: Source, required: Iterable[str]) -> None:
    missing = [name for name in required if not has_column(frame, name)]
    header = " ".join(frame.columns)
    if not frame.columns:
        raise ConformalError(f"{source.name} is empty. Check the path, or save the file again.")
    if "\ufffd" in header or "\x00" in header:
        raise ConformalError(
            f"{source.name} is not in the expected encoding. Save it as UTF-8, or name its "
            "encoding on the input, such as `options: {encoding: UTF-16}` or `ISO-8859-1`."
        )
    if not missing:
        return
    separator = max(_SEPARATORS, key=header.count)
    if header.lower().startswith("sep="):
        remedy = "Remove the `sep=` line above the header, and set `options: {sep: ...}` instead."
    elif header.count(separator) >= len(frame.columns) and missing[0].lower() in header.lower():
        remedy = f"It has another separator: set `options: {{sep: {_SEPARATORS[separator]}}}`."
    else:
        remedy = (
            f"{did_you_mean(missing[0], frame.columns)} The first line must be the header: "
            "remove any title above it, or correct the column name."
        ).strip()
    raise ConformalError(
        f"{source.name} has no column '{missing[0]}'; its header reads: "
        f"{listed(frame.columns)}. {remedy}"
    )
