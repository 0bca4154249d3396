"""Find under-covered slices that nobody declared: search half of the rows, confirm on the rest."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.audit.bins import Bins, bins_of
from conformal_spark.audit.coverage import segment_counts
from conformal_spark.audit.issued import Issued
from conformal_spark.audit.verdicts import is_under, significance_cutoff, with_evidence
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.frames import local_frame, sql_text, sql_texts
from conformal_spark.stats.slices import candidates
from conformal_spark.thresholds.table import Thresholds

MOST_CANDIDATES = 24
# More rows than this would not change which slices the search proposes. All rows of the other
# half confirm them.
SEARCH_ROWS = 1_000_000
_SCHEMA = (
    "predicate string, alpha double, n bigint, n_covered bigint, coverage double, "
    "coverage_low double, coverage_high double, p_value double, guaranteed boolean"
)


def discover(
    issued: DataFrame, spec: Spec, thresholds: Thresholds, tolerance: float | None
) -> DataFrame:
    """The confirmed slices, with their figures on the confirming half.

    `issued` must be a checkpoint, so that its rows keep their positions between reads.
    """
    label = columns.number(issued, spec.label)
    # Hash the position, not the values: repeated rows must not share a half.
    half = "pmod(xxhash64(monotonically_increasing_id()), 2) = 0"
    rows = issued.where(Issued(spec, 0, label).is_judged).withColumn("__searched", F.expr(half))
    share = min(1.0, 2 * SEARCH_ROWS / max(rows.count(), 1))
    search = rows.where("__searched").sample(fraction=share, seed=0)
    search = search.localCheckpoint(eager=False)
    bins = [bins_of(search, name) for name in spec.discover]
    counts = _binned_counts(search, bins, spec, label)
    proposed = []
    for level, alpha in enumerate(spec.alphas):
        at_level = {axes: table[..., level, :] for axes, table in counts.items()}
        most = max(MOST_CANDIDATES // len(spec.alphas), 4)
        for one in candidates([b.axis for b in bins], at_level, alpha, most):
            predicate = " AND ".join(bins[i].predicate(*span) for i, span in one.spans.items())
            proposed.append((predicate, level))
    if not proposed:
        return local_frame(issued.sparkSession, [], _SCHEMA)

    flags = {f"__slice{index}": F.expr(sql) for index, (sql, _) in enumerate(proposed)}
    confirming = rows.where("NOT __searched").withColumns(flags)
    levels = f"array({', '.join(str(level) for _, level in proposed)})"
    weighed = with_evidence(
        segment_counts(confirming, spec, thresholds, [(flag,) for flag in flags]).where(
            f"key_values[0] = 'true' AND level = {levels}[position]"
        )
    )
    return weighed.where(is_under(significance_cutoff(weighed), tolerance)).selectExpr(
        f"{sql_texts(sql_text(sql) for sql, _ in proposed)}[position] AS predicate",
        *("alpha", "n", "n_covered", "n_covered / n AS coverage"),
        *("coverage_low", "coverage_high", "p_value", "false AS guaranteed"),
    )


def _binned_counts(
    search: DataFrame, bins: Sequence[Bins], spec: Spec, label: Column
) -> dict[tuple[int, ...], NDArray]:
    """For each column and each pair: [bins..., level] -> [bounded rows, misses]."""
    indexes = range(len(bins))
    subsets = [*combinations(indexes, 1), *combinations(indexes, 2)]
    tallies = []
    for level in range(len(spec.alphas)):
        answer = Issued(spec, level, label)
        tallies += [~answer.is_unbounded, answer.is_missed]
    cells = ", ".join(
        f"struct({position} AS subset, b{subset[0]} AS i, b{subset[-1]} AS j)"
        for position, subset in enumerate(subsets)
    )
    names = [f"t{index}" for index in range(len(tallies))]
    summed = (
        search.select(
            *(F.expr(b.index()).alias(f"b{i}") for i, b in enumerate(bins)),
            *(is_so.cast("int").alias(name) for is_so, name in zip(tallies, names, strict=True)),
        )
        .selectExpr(*names, f"inline(array({cells}))")
        .groupBy("subset", "i", "j")
        .sum(*names)
    )
    tables = {
        subset: np.zeros([*(bins[i].axis.bins + 1 for i in subset), len(spec.alphas), 2])
        for subset in subsets
    }
    for position, i, j, *sums in summed.collect():
        subset = subsets[position]
        tables[subset][(i, j)[: len(subset)]] = np.reshape(sums, (-1, 2))
    return tables
