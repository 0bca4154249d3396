"""Open a path or a table so that every file, row and column arrives as it was written."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from conformal_spark.errors import ConformalError, first_line
from conformal_spark.inputs import csv
from conformal_spark.inputs.json_lines import refuse_partial_records
from conformal_spark.inputs.lines import first_line_where, text_lines
from conformal_spark.inputs.partitions import as_named, keeps_its_type, partition_values
from conformal_spark.settings.job import Source
from conformal_spark.settings.names import folded
from conformal_spark.spark.failures import SPARK_ERRORS, explained

PLAIN_FORMATS = ("parquet", "orc", "csv", "json")
# Whatever the session says: no file is skipped, and none lends its columns to all the others.
_WHOLE = {"ignoreCorruptFiles": "false", "ignoreMissingFiles": "false"}
_BY_FORMAT = {
    "parquet": {"mergeSchema": "true"},
    "orc": {"mergeSchema": "true"},
    "json": {"mode": "FAILFAST"},
}
_SPELLED_IN_JSON = ("string", "date", "timestamp", "timestamp_ntz")


@dataclass(frozen=True)
class Opened:
    frame: DataFrame
    text: frozenset[str] = frozenset()  # columns that are strings only for want of a type
    folders: Mapping[str, set[str]] = field(default_factory=dict)  # of partition columns


def open_source(
    spark: SparkSession, source: Source, required: Iterable[str], kinds: Mapping[str, str]
) -> Opened:
    """`kinds` has the kinds that some columns are expected to have, by folded name."""
    try:
        if source.table:
            return Opened(spark.read.options(**source.options).table(source.table))
        if source.file_format == "json":
            refuse_partial_records(spark, source)
        frame = _reader(spark, source).load(source.name)
        if source.file_format not in PLAIN_FORMATS:
            return Opened(frame)
        _refuse_unread_files(frame, source)
        folders = partition_values(frame, source)
        if source.file_format == "csv":
            parsed = csv.parse_csv(_reader(spark, source), frame, source, folders)
            rows = csv.checked_rows(parsed, source, required)
            return Opened(as_named(rows, folders), frozenset(rows.columns), folders)
        return _with_text(frame, source, folders, kinds)
    except SPARK_ERRORS as error:
        raise _unreadable(source, error) from None


def files_under(spark: SparkSession, source: Source) -> list[str]:
    """Every visible file under a path, at any depth."""
    options = source.listing_options | {"recursiveFileLookup": "true"}
    return spark.read.options(**options).load(source.name, "binaryFile").inputFiles()


def line_of(spark: SparkSession, source: Source, name: str, digest: int) -> str:
    """What a mark from `lines.mark` stands for."""
    if source.file_format == "csv":
        header = _reader(spark, source).load(source.name)
        parsed = csv.parse_csv(
            _reader(spark, source), header, source, partition_values(header, source)
        )
        return csv.line_of(parsed, source, name, digest)
    if source.file_format == "json":
        value = F.from_json("value", T.StructType([T.StructField(name, T.StringType())]))[name]
        return first_line_where(text_lines(spark, source), F.xxhash64(value) == digest)
    return ""


def _reader(spark: SparkSession, source: Source) -> DataFrameReader:
    kind = source.file_format or ""
    reader = spark.read.format(kind)
    if kind in PLAIN_FORMATS:
        reader = reader.options(**_WHOLE | _BY_FORMAT.get(kind, {}))
    return csv.csv_reader(reader, source) if kind == "csv" else reader.options(**source.options)


def _refuse_unread_files(frame: DataFrame, source: Source) -> None:
    """Spark passes over subfolders that are not partitions, and files beside partitions."""
    if source.option("recursiveFileLookup"):
        return
    if unread := set(files_under(frame.sparkSession, source)) - set(frame.inputFiles()):
        raise ConformalError(
            f"{source.name} holds {len(unread):,} file(s) that Spark would not read, such as "
            f"{unquote(min(unread))}. Move them, or set `options: {{recursiveFileLookup: true}}` "
            "to read every subfolder, or `false` to leave them out."
        )


def _with_text(
    frame: DataFrame, source: Source, folders: Mapping[str, set[str]], kinds: Mapping[str, str]
) -> Opened:
    """Read again as text whatever Spark's own guess at a type would change."""
    text = set()
    for column in frame.schema:
        expected = kinds.get(folded(column.name))
        if column.name in folders:
            if not keeps_its_type(column.dataType, folders[column.name], expected):
                text.add(column.name)
        elif source.file_format == "json" and expected in _SPELLED_IN_JSON:
            text.add(column.name)
    fields = [T.StructField(f.name, T.StringType()) if f.name in text else f for f in frame.schema]
    if fields != frame.schema.fields:
        frame = _reader(frame.sparkSession, source).schema(T.StructType(fields)).load(source.name)
    return Opened(as_named(frame, folders), frozenset(text), folders)


def _unreadable(source: Source, error: Exception) -> ConformalError:
    cause = first_line(Exception(getattr(error, "java_exception", error)))
    what = "table's name" if source.table else f"path, and that it holds {source.file_format} files"
    return explained(error) or ConformalError(
        f"Cannot read {source.name}: {cause}. Check the {what}."
    )
