"""Spark failures that are the input's fault, in the user's terms."""

import re

from conformal_spark.errors import ConformalError, first_line

_KNOWN = (
    (
        r"(?:MALFORMED_CSV_RECORD\] )?Malformed CSV record: .*",
        "Every row needs as many fields as the header. Remove titles, notes and totals, put "
        "values that contain the separator (decimal commas too) in quotes, "
        "and end all lines alike.",
    ),
    (
        r"(?:CSV header does not conform|Number of column in CSV header).*",
        "Give all files the same header, on their first line, without repeated names.",
    ),
    (r"Malformed records are detected.*", "Each line must be one whole record."),
    (
        r"\[(?:CAST_INVALID_INPUT|CANNOT_PARSE_TIMESTAMP|DIVIDE_BY_ZERO|ARITHMETIC_OVERFLOW"
        r"|CAST_OVERFLOW|INVALID_ARRAY_INDEX|INCONSISTENT_BEHAVIOR_CROSS_VERSION"
        r"|INVALID_DATETIME_PATTERN)\w*[\].].*",
        "Check `where`, `derive`, the input's `options` and the run id.",
    ),
    (
        r"No FileSystem for scheme.*|Class org\.apache\.hadoop\.fs\.\S+ not found",
        "Check the path, or add that file system's connector to Spark's jars.",
    ),
    (r"\S+ is not a Parquet file", "Repair the file, or set the input's `format`."),
    (
        r"Parquet column cannot be converted.*|\[FAILED_READ_FILE.PARQUET_COLUMN_DATA_TYPE.*",
        "Give the column one type in all of the input's files.",
    ),
)


def explained(error: BaseException) -> ConformalError | None:
    # PySpark 4 keeps the causes out of the message.
    text = f"{error}\n{getattr(error, '_stackTrace', '')}"
    for pattern, remedy in _KNOWN:
        if found := re.search(pattern, text):
            cause = first_line(Exception(found.group().removeprefix("MALFORMED_CSV_RECORD] ")))
            return ConformalError(f"Cannot read the input: {cause}. {remedy}")
    return None
