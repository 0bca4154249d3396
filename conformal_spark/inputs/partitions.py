"""Partition folders, whose names Spark would retype: `g=007` into 7, `version=1.10` into 1.1."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from conformal_spark.settings.job import Source
from conformal_spark.spark.frames import sql_name, sql_text, sql_texts

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_values(frame: DataFrame, source: Source) -> dict[str, set[str]]:
    """Each partition column's values, as the folders spell them."""
    written: dict[str, set[str]] = defaultdict(set)
    for folder in {file.rpartition("/")[0] for file in frame.inputFiles()}:
        for segment in unquote(folder).split("/"):
            name, equals, value = map(unquote, segment.partition("="))
            if equals:
                written[name.lower()].add(value)
    if not written.keys() & {name.lower() for name in frame.columns}:
        return {}
    # Folders above the path are no partitions. Given no real column, Spark lists those that are.
    reader = frame.sparkSession.read.options(**source.listing_options).schema("__none int")
    names = reader.load(source.name, source.file_format).columns[1:]
    return {name: written[name.lower()] - {_NULL} for name in names}


def as_named(frame: DataFrame, folders: Mapping[str, set[str]]) -> DataFrame:
    """pyarrow and DuckDB escape Zürich as UTF-8, and Spark unescapes it as Latin-1."""
    for name, values in folders.items():
        if foreign := [value for value in values if not value.isascii()]:
            garbled = (value.encode().decode("latin-1") for value in foreign)
            keys, meant = (sql_texts(map(sql_text, texts)) for texts in (garbled, foreign))
            mended = f"try_element_at(map_from_arrays({keys}, {meant}), {sql_name(name)})"
            frame = frame.withColumn(name, F.coalesce(F.expr(mended), sql_name(name)))
    return frame


def keeps_its_type(kind: T.DataType, values: Collection[str], expected: str | None) -> bool:
    """Whether the type that Spark found loses nothing, given the kind that is `expected`."""
    if expected == "string":
        return False
    if not isinstance(kind, T.IntegralType):
        return isinstance(kind, T.DateType | T.TimestampType | T.TimestampNTZType)
    # Where numbers are expected, month=03 is one.
    plain = r"0|-?[1-9]\d*|0\d" if expected == "bigint" else r"0|-?[1-9]\d*"
    is_plain = all(re.fullmatch(plain, value) for value in values)
    return is_plain and len(set(map(int, values))) == len(values)
