"""Spark failures that are the input's fault, in the user's terms and without its values."""

import re

from pyspark.errors import PySparkException

from conformal_spark.errors import ConformalError

try:
    from py4j.protocol import Py4JJavaError

    SPARK_ERRORS: tuple[type[Exception], ...] = (PySparkException, Py4JJavaError)
except ImportError:  # pyspark-client has no JVM
    SPARK_ERRORS = (PySparkException,)

# Each pattern's groups may appear in its message, so they match names, never values.
_KNOWN = (
    (
        r"(?s)(?:CSV header does not conform|Number of column in CSV header).*?CSV file: (\S+)",
        "{0} has another header. Give all files the same header, on their first line, without "
        "repeated names.",
    ),
    (
        r"(?s)FAILED_EXECUTE_UDF.*?(Encountered null while assembling|Encountered NaN while"
        r" assembling|Unseen label|Unseen value|StringIndexer encountered NULL value)",
        "a stage of the Spark ML model refuses a row ({0}). Fit it with `handleInvalid` set to "
        "keep, or filter those rows with `where`.",
    ),
    (r"Malformed records are detected", "a line is malformed. Each must be one whole record."),
    (
        r"INCONSISTENT_BEHAVIOR_CROSS_VERSION|INVALID_DATETIME_PATTERN",
        "Spark does not accept a date or its pattern. Check `dateFormat` and `timestampFormat` "
        "under `options`, and dates before 1900.",
    ),
    (
        r"(No FileSystem for scheme.*|Class org\.apache\.hadoop\.fs\.\S+ not found)",
        "{0}. Check the path, or add that file system's connector to Spark's jars.",
    ),
    (
        r"(\S+) is not a Parquet file",
        "{0} is not a Parquet file. Repair it, or set the input's `format`.",
    ),
    (
        r"Illegal Parquet type: INT64 \(TIMESTAMP\(NANOS",
        "it has timestamps in nanoseconds, which Spark cannot read. Write microseconds (pandas: "
        "`to_parquet(..., coerce_timestamps='us', allow_truncated_timestamps=True)`), or read "
        "them as integers with `spark: {{spark.sql.legacy.parquet.nanosAsLong: true}}`.",
    ),
    (
        r"INVALID_PARAMETER_VALUE.CHARSET|Unsupported(?:Encoding|Charset)Exception",
        "Java does not know its `encoding`. Correct the name, such as windows-1252.",
    ),
    (
        r"(?s)CANNOT_MERGE_SCHEMAS|Failed merging schema",
        "its files give one column different types. Write them with one type for each column.",
    ),
    (
        r"(Parquet column cannot be converted.*|\[FAILED_READ_FILE.PARQUET_COLUMN_DATA_TYPE.*)",
        "{0}. Give the column one type in all of the input's files.",
    ),
)
_BAD_VALUE = re.compile(
    r"\[((?:CAST_|CANNOT_PARSE|\w+_BY_ZERO|\w*OVERFLOW|INVALID_ARRAY_INDEX|INVALID_INDEX"
    r"|NUMERIC_VALUE_OUT|DATETIME_FIELD|INVALID_PARAMETER_VALUE|INVALID_FORMAT|USER_RAISED"
    r"|INCONSISTENT_BEHAVIOR|INVALID_DATETIME)[\w.]*)\]|(ArithmeticException)"
)


def _text(error: BaseException) -> str:
    # PySpark 4 keeps the causes out of the message.
    return f"{error}\n{getattr(error, '_stackTrace', '')}"


def explained(error: BaseException) -> ConformalError | None:
    for pattern, message in _KNOWN:
        if found := re.search(pattern, _text(error)):
            return ConformalError(f"Cannot read the input: {message.format(*found.groups())}")
    return None


def bad_value(error: BaseException) -> str | None:
    """Spark's name for the error, if some SQL expression failed on a value."""
    found = _BAD_VALUE.search(_text(error))
    return found and (found.group(1) or found.group(2))
