"""The line of a text file that an error is about.

Spark's readers know no line numbers, and counting them costs a pass. So a message carries a mark,
with a column's name and a hash of the bad value, and the line is looked up only after a failure.
"""

import re

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from conformal_spark.settings.job import Source
from conformal_spark.spark.frames import one_row

MARK = re.compile(r"\[\[line:([0-9a-f]*):(-?\d+)\]\]")


def mark(name: str, text: Column) -> Column:
    """Goes into a message after the file's name."""
    digest = F.xxhash64(text).cast("string")
    return F.concat(F.lit(f"[[line:{name.encode().hex()}:"), digest, F.lit("]]"))


def text_lines(spark: SparkSession, source: Source, whole_files: bool = False) -> DataFrame:
    """The source's lines as `value`, undecoded."""
    options = {"recursiveFileLookup": "true"} | source.listing_options
    if separator := source.option("lineSep"):
        options["lineSep"] = separator
    if source.encoding.startswith(("utf-16", "utf-32")):
        options["lineSep"] = "\n"  # The two halves of CRLF are not adjacent.
    return spark.read.options(**options).text(source.name, wholetext=whole_files)


def first_line_where(lines: DataFrame, condition: Column, skip: int = 0) -> str:
    """Such as ", line 12", for the first of `text_lines` that matches; empty if none does.

    The first `skip` matches of each file do not count.
    """
    placed = lines.selectExpr(
        "value",
        "_metadata.file_path AS file",
        "_metadata.file_block_start AS block",
        "monotonically_increasing_id() AS position",
    )
    matches = placed.where(condition)
    if skip:
        nth = F.expr("row_number() OVER (PARTITION BY file ORDER BY block, position)")
        matches = matches.withColumn("nth", nth).where(F.col("nth") > skip)
    [first] = one_row(matches, "min(struct(file, block, position))")
    if first is None:
        return ""
    place = F.struct("block", "position")
    found = F.struct(
        *(F.lit(first[name]).cast("bigint").alias(name) for name in first.__fields__[1:])
    )
    number = placed.where((F.col("file") == first.file) & (place <= found)).count()
    return f", line {number}" + (f" of {first.file}" if len(lines.inputFiles()) > 1 else "")
