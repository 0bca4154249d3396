"""From segment counts to the coverage table: bounds, p-values, verdicts and the worst segment."""

from collections.abc import Iterator

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.settings.spec import Spec
from conformal_spark.spark.frames import (
    local_frame,
    materialise,
    one_row,
    sql_double,
    sql_text,
    sql_texts,
)
from conformal_spark.stats.evidence import SIGNIFICANCE, holm_cutoff, weigh, weigh_worse_side
from conformal_spark.thresholds.table import naming

# Starting Python workers takes longer than weighing this many segments on the driver.
DRIVER_SEGMENTS = 2_000
_WEIGHED = ("coverage_low", "coverage_high", "p_value", "p_if_doubled")
_EVIDENCE = (
    "n",
    "n_covered",
    "n_below",
    "n_above",
    "n_tested",
    "expected_misses",
    "pair_noise",
    "alpha",
)
# Of the gate's false alarms, each of two equal tails may add this share.
_SIDE_LEVEL = 0.1


def with_evidence(counts: DataFrame, equal_tails: bool = False) -> DataFrame:
    """Add `row_id`, the columns of `weigh` and, for equal tails, `p_one_side`. Store the result."""
    names = [*_WEIGHED, *["p_one_side"] * equal_tails]

    def evidence(table: pd.DataFrame) -> pd.DataFrame:
        table = weigh(table)
        return table.assign(p_one_side=weigh_worse_side(table)) if equal_tails else table

    counts, segments = materialise(counts.withColumn("row_id", F.monotonically_increasing_id()))
    added = ", ".join(f"{name} double" for name in names)
    if segments <= DRIVER_SEGMENTS:
        table = pd.DataFrame([tuple(row) for row in counts.collect()], columns=counts.columns)
        weighed = evidence(table).astype(object)
        schema = ", ".join(f"{name} {kind}" for name, kind in counts.dtypes)
        rows = weighed.where(weighed.notna(), None).to_dict("records")
        return local_frame(counts.sparkSession, rows, f"{schema}, {added}")

    def batches(inputs: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        return (evidence(batch)[names] for batch in inputs)

    udf = F.pandas_udf(batches, added).asNondeterministic()  # type: ignore[call-overload]
    weighed_rows = counts.withColumn("weighed", udf(F.struct(*_EVIDENCE)))
    return weighed_rows.select(*counts.columns, "weighed.*").localCheckpoint()


def is_under(cutoff: float, tolerance: float | None, equal_tails: bool = False) -> str:
    # One point of coverage would excuse ten times the promised misses at alpha 0.001.
    allowed = "least(0.01D, alpha / 2)" if tolerance is None else sql_double(tolerance)

    def exceeds(misses: str, p_value: str, level: float) -> str:
        # The 1e-12 keeps a shortfall that equals the tolerance from passing by a rounding error.
        shortfall = f"try_divide({misses}, n_tested) - alpha"
        return f"{p_value} < {sql_double(level)} AND {shortfall} > {allowed} + 1e-12D"

    tests = [exceeds("n - n_covered", "p_value", cutoff)]
    if equal_tails:
        tests.append(exceeds("2 * greatest(n_below, n_above)", "p_one_side", cutoff * _SIDE_LEVEL))
    return " OR ".join(tests)


def significance_cutoff(weighed: DataFrame) -> float:
    tests, smallest = one_row(weighed, "count(p_value)", "min(p_value)")
    if not tests or smallest >= SIGNIFICANCE / tests:
        return SIGNIFICANCE / max(tests, 1)
    return holm_cutoff(tests, lambda cutoff: weighed.where(F.col("p_value") < cutoff).count())


def coverage_table(
    counts: DataFrame, spec: Spec, calibration_id: str, tolerance: float | None
) -> DataFrame:
    """`counts` comes from `segment_counts` over `spec.reported`."""
    equal_tails = spec.tails == "equal"
    weighed = with_evidence(counts, equal_tails)
    cutoff = significance_cutoff(weighed)
    judged = weighed.selectExpr(
        "*",
        "try_divide(n_covered, n) AS coverage",
        f"CASE WHEN {is_under(cutoff, tolerance, equal_tails)} THEN 'under'"
        f" WHEN p_value <= 1 AND p_if_doubled < {sql_double(cutoff)} THEN 'ok'"
        " ELSE 'too_few' END AS verdict",
    )
    # Worst is by evidence. A segment that expects under two misses needs a verdict to compete.
    badness = (
        "struct(position = 0, verdict != 'under', n_tested * alpha < 2, coalesce(p_value, 2),"
        " coverage, position, key_values)"
    )
    worst = one_row(
        judged,
        *(f"min_by(row_id, if(level = {i}, {badness}, NULL))" for i in range(len(spec.alphas))),
    )
    names = ", ".join(sql_texts(map(sql_text, grouping)) for grouping in spec.reported)
    protected = ", ".join(str(grouping in spec.protected) for grouping in spec.reported)
    return judged.selectExpr("*", f"array({names})[position] AS key_names").selectExpr(
        f"{sql_text(calibration_id)} AS calibration_id",
        *naming("key_names", "key_values"),
        "alpha",
        f"position = 0 OR array({protected})[position] AND (key_values IS NULL OR NOT pooled)"
        " AS guaranteed",
        *("n", "n_covered", "coverage", "coverage_low", "coverage_high"),
        *("n_below", "n_above", "n_unbounded", "n_no_interval"),
        "rows - n - n_no_interval AS n_unlabelled",
        "try_divide(width, n_finite) AS mean_width",
        f"try_divide(width + {spec.finite_ends} / alpha * overshoot, n_finite) AS interval_score",
        *("p_value", "verdict"),
        f"row_id IN ({', '.join(str(-1 if row is None else row) for row in worst)}) AS is_worst",
    )
