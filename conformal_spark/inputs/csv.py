"""Read CSV as text, refusing what Spark would misread in silence."""

import re
from collections.abc import Collection, Iterable, Sequence

from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from conformal_spark.errors import ConformalError, did_you_mean, listed
from conformal_spark.inputs.lines import first_line_where, mark, text_lines
from conformal_spark.settings.job import Source
from conformal_spark.settings.names import folded
from conformal_spark.spark.columns import has_column
from conformal_spark.spark.frames import fail, sql_name, sql_text

_RAGGED = "__ragged"
_DEFAULTS = {
    "header": "true",
    "escape": '"',
    "multiLine": "true",
    "ignoreLeadingWhiteSpace": "true",
    "ignoreTrailingWhiteSpace": "true",
}
# Spark's own refusal of a ragged row would quote it.
_STRICT = {"mode": "PERMISSIVE", "columnNameOfCorruptRecord": _RAGGED, "inferSchema": "false"}
_TOTALS = ("total", "totals", "total:", "grand total", "subtotal")
_ENCODING = (
    " is not in the expected encoding. Save it as UTF-8, or name its encoding on the input, "
    "such as `options: {encoding: windows-1252}` or `UTF-16`."
)
_QUOTES = 'close every quote or, if quotes are plain text there, set `options: {quote: ""}`'
_SEPARATORS = {";": '";"', "\t": '"\\t"', "|": '"|"', ",": '","'}


def csv_reader(reader: DataFrameReader, source: Source) -> DataFrameReader:
    reader = reader.options(**_DEFAULTS)
    if source.ending == "tsv" and not source.option("delimiter"):
        reader = reader.option("sep", "\t")
    return reader.options(**source.options).options(**_STRICT)


def parse_csv(
    reader: DataFrameReader, header: DataFrame, source: Source, partitions: Collection[str]
) -> DataFrame:
    """Every record as text, unchecked. `header` is the source as Spark opens it by itself."""
    names = [name for name in header.columns if name not in partitions]
    written = names
    if len(header.inputFiles()) > 1:
        # Spark takes one file's header for all. Its check of the others wants the names as
        # written, so the first unnamed column (pandas' index) gets its empty name back.
        unnamed = next((n for i, n in enumerate(names) if n == f"_c{i}"), None)
        written = ["" if name == unnamed else name for name in names]
        reader = reader.option("enforceSchema", "false")
    fields = [T.StructField(name, T.StringType()) for name in (*written, _RAGGED, *partitions)]
    return reader.schema(T.StructType(fields)).csv(source.name).toDF(*names, _RAGGED, *partitions)


def checked_rows(parsed: DataFrame, source: Source, required: Iterable[str]) -> DataFrame:
    """The rows of `parse_csv`. Reading one that is not what it seems stops the job."""
    cells, spark = _cells(parsed), parsed.sparkSession
    _check_header(parsed.drop(_RAGGED), source, required)
    if source.encoding in ("utf-8", "utf8"):
        _check_utf8(spark, source)
    # As a plain column, a cell could be filtered inside the parser, ahead of the checks.
    missing = sql_text(source.option("nullValue") or "")
    opaque = {name: F.expr(f"nullif({sql_name(name)}, {missing})") for name in cells}
    return parsed.where(_is_data(cells, source)).drop(_RAGGED).withColumns(opaque)


def line_of(parsed: DataFrame, source: Source, name: str, digest: int) -> str:
    """Where the first record starts whose column has this hash."""
    record = F.coalesce(F.col(_RAGGED), _joined(_cells(parsed), source))
    first = F.regexp_extract(record, r"^\s*([^\r\n]*)", 1)
    matching = parsed.where(F.xxhash64(sql_name(name)) == digest)
    header = F.lit(_separator(source).join(_cells(parsed)))
    for line, header_line in matching.select(_fingerprint(first), _fingerprint(header)).take(1):
        lines, is_it = text_lines(parsed.sparkSession, source), _fingerprint(F.col("value")) == line
        return first_line_where(lines, is_it, skip=int(line == header_line))
    return ""


def _fingerprint(line: Column) -> Column:
    """The same for a line before and after parsing, in any encoding."""
    return F.xxhash64(F.regexp_replace(line, r"""[^!-~\t]|["'\\]""", ""))


def _cells(parsed: DataFrame) -> list[str]:
    return parsed.columns[: parsed.columns.index(_RAGGED)]


def _separator(source: Source) -> str:
    given = source.option("sep") or source.option("delimiter")
    return (given or ("\t" if source.ending == "tsv" else ",")).replace("\\t", "\t")


def _joined(cells: Sequence[str], source: Source) -> Column:
    return F.concat_ws(_separator(source), *(F.coalesce(sql_name(n), F.lit("")) for n in cells))


def _is_data(cells: Sequence[str], source: Source) -> Column:
    def refusal(column: str, problem: str) -> Column:
        return fail(source.name, mark(column, F.col(sql_name(column))), problem)

    text, first = F.concat_ws("", *map(sql_name, cells)), cells[0]
    check = F.when(
        F.col(_RAGGED).isNotNull(),
        refusal(
            _RAGGED,
            ": every row needs as many fields as the header. Remove titles, notes and totals; put "
            f"values that hold the separator (decimal commas too) in quotes; {_QUOTES}; and end "
            "all lines alike.",
        ),
    )
    has_break = text.contains("\n") | text.contains("\r")
    with_break = [
        F.when(F.col(sql_name(name)).rlike(r"[\r\n]"), mark(name, F.col(sql_name(name))))
        for name in cells
    ]
    check = check.when(
        has_break & _joined(cells, source).rlike(_swallowed_rows(len(cells), source)),
        fail(
            source.name,
            F.coalesce(*with_break),
            f" opens a quote that runs on over what look like further rows. In the file, {_QUOTES}."
            " If they really are one value, set `options: {multiLine: true}`.",
        ),
    )
    if not source.encoding.startswith("utf"):
        check = check.when(text.contains("\ufffd"), fail(source.name + _ENCODING))
    if folded(first) not in map(folded, source.types):
        totals = (
            " is a row of totals. Remove it or, if 'Total' is a real value, "
            f"set `types: {{{first}: string}}` on the input."
        )
        check = check.when(F.lower(sql_name(first)).isin(*_TOTALS), refusal(first, totals))
    # Spreadsheets save an empty row as a line of separators.
    return check.otherwise(text != "")


def _swallowed_rows(width: int, source: Source) -> str:
    """Matches a record whose lines each have the separators of a whole row.

    A real line break splits one row's separators among its lines.
    """
    separator = re.escape(_separator(source))
    field = rf"(?:(?!{separator})[^\r\n])*+"
    further = 3 if source.option("multiLine") else 1
    row = rf"[\r\n]++{field}(?:{separator}{field}){{{width - 1}}}(?![^\r\n])"
    return rf"^{field}(?:{separator}{field}){{{width - 1},}}+(?:{row}){{{further}}}"


def _check_utf8(spark: SparkSession, source: Source) -> None:
    """On the bytes, since the parser turns a bad one into U+FFFD, which a file may also hold."""
    is_valid = "binary(value) = binary(decode(binary(value), 'UTF-8'))"
    is_invalid = ~F.expr(is_valid if spark.version < "4" else "is_valid_utf8(value)")
    lines = text_lines(spark, source)
    if place := first_line_where(lines, is_invalid):
        raise ConformalError(source.name + place + _ENCODING)


def _check_header(frame: DataFrame, source: Source, required: Iterable[str]) -> None:
    required = list(required)
    missing = [name for name in required if not has_column(frame, name)]
    header = " ".join(frame.columns)
    if not frame.columns:
        raise ConformalError(f"{source.name} is empty. Check the path, or save the file again.")
    if "\x00" in header:
        raise ConformalError(source.name + _ENCODING)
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
    # A first line without any of the names may be a row, whose values stay out of logs.
    shown = f"; its header reads: {listed(frame.columns)}" if missing != required else " in line 1"
    raise ConformalError(f"{source.name} has no column '{missing[0]}'{shown}. {remedy}")
