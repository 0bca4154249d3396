"""Read CSV as text, refusing what Spark would misread in silence."""

from collections.abc import Iterable

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from conformal_spark.core.columns import has_column
from conformal_spark.core.frames import fail, sql_name
from conformal_spark.errors import ConformalError, did_you_mean, listed
from conformal_spark.settings import Source
from conformal_spark.spec import folded

_DEFAULTS = {
    "header": "true",
    "escape": '"',
    "multiLine": "true",
    "ignoreLeadingWhiteSpace": "true",
    "ignoreTrailingWhiteSpace": "true",
}
_STRICT = {"mode": "FAILFAST", "inferSchema": "false"}
_TOTALS = ("total", "totals", "total:", "grand total", "subtotal")
_ENCODING = (
    "{} is not in the expected encoding. Save it as UTF-8, or name its encoding on the input, "
    "such as `options: {{encoding: ISO-8859-1}}` or `UTF-16`."
)
_SEPARATORS = {";": '";"', "\t": '"\\t"', "|": '"|"', ",": '","'}


def read_csv(spark: SparkSession, source: Source, required: Iterable[str]) -> DataFrame:
    reader = spark.read.options(**_DEFAULTS)
    if source.ending == "tsv" and "delimiter" not in source.options:
        reader = reader.option("sep", "\t")
    reader = reader.options(**source.options).options(**_STRICT)
    frame = reader.csv(source.name)
    _check_header(frame, source, required)
    if len(frame.inputFiles()) > 1:
        # Spark takes one file's header for all. Its check of the others wants the names as
        # written, so the first unnamed column (pandas' index) gets its empty name back.
        unnamed = next((n for i, n in enumerate(frame.columns) if n == f"_c{i}"), None)
        written = [T.StructField("" if n == unnamed else n, T.StringType()) for n in frame.columns]
        checked = reader.option("enforceSchema", "false").schema(T.StructType(written))
        frame = checked.csv(source.name).toDF(*frame.columns)
    return frame.where(_is_data(frame, source))


def _is_data(frame: DataFrame, source: Source) -> Column:
    whole_row, first = F.concat_ws("", *map(sql_name, frame.columns)), frame.columns[0]
    undecodable = fail(_ENCODING.format(source.name))
    check = F.when(whole_row.contains("\ufffd"), undecodable)
    if folded(first) not in map(folded, source.types):
        totals = fail(
            f"{source.name} has a row of totals. Remove it or, if 'Total' is a real value, "
            f"set `types: {{{first}: string}}` on the input."
        )
        check = check.when(F.lower(sql_name(first)).isin(*_TOTALS), totals)
    # Spreadsheets save an empty row as a line of separators.
    return check.otherwise(whole_row != "")


def _check_header(frame: DataFrame, source: Source, required: Iterable[str]) -> None:
    missing = [name for name in required if not has_column(frame, name)]
    header = " ".join(frame.columns)
    if not frame.columns:
        raise ConformalError(f"{source.name} is empty. Check the path, or save the file again.")
    if "\ufffd" in header or "\x00" in header:
        raise ConformalError(_ENCODING.format(source.name))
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
