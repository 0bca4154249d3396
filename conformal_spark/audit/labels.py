"""Join labels that came late to the intervals that were issued."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.answers import output_names
from conformal_spark.settings.names import distinct_names, folded
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.derive import with_derived
from conformal_spark.spark.frames import fail
from conformal_spark.spark.predictions import with_bins


def with_labels(issued: DataFrame, labels: DataFrame, key: Sequence[str], spec: Spec) -> DataFrame:
    """Each issued row once, with its label or null. A repeated key fails the job that reads it."""
    kinds = {name: columns.key_kind(issued, name) for name in key}
    columns.check_key_kinds(labels, kinds, "the intervals")
    audited = [*spec.key_columns, *spec.discover]
    missing = {
        name: sql for name, sql in spec.derive.items() if not columns.has_column(issued, name)
    }
    unbinned = {name: one for name, one in spec.bins.items() if name not in issued.columns}
    unbinned = {name: one for name, one in unbinned.items() if folded(name) in map(folded, audited)}
    issued = with_derived(issued, spec.replace(derive=missing, bins=unbinned), audited)
    issued = with_bins(issued, unbinned)
    carried = distinct_names([*audited, *output_names(spec, ())])
    plain = [f"__key{index}" for index in range(len(key))]

    def keyed(frame: DataFrame) -> list:
        return [columns.key(frame, name).alias(p) for name, p in zip(key, plain, strict=True)]

    left = issued.select(*keyed(issued), *(columns.column(issued, n) for n in carried))
    right = labels.select(*keyed(labels), columns.number(labels, spec.label).alias("__label"))
    # A key repeated on either side repeats in the join, which is already sorted by key.
    copies = F.expr(f"count(*) OVER (PARTITION BY {', '.join(plain)})")
    complete = F.expr(" AND ".join(f"{name} IS NOT NULL" for name in plain))
    complaint = fail(
        f"A value of the key [{', '.join(key)}] occurs more than once in the labels or in this "
        "run's intervals. Remove the duplicates, or add a column to `key`."
    )
    joined = left.join(right.hint("merge"), plain, "left").withColumn("__copies", copies)
    label = F.when(complete & (F.col("__copies") > 1), complaint).otherwise(F.col("__label"))
    return joined.select(
        *(columns.column(joined, name) for name in carried), label.alias(spec.label)
    )
