"""The thresholds table, and the little that the driver knows about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.answers import Entry, entry_without_lookup
from conformal_spark.rules.stability import coverage_range
from conformal_spark.settings.names import OVERALL, Grouping, grouping_name
from conformal_spark.spark.frames import local_frame, sql_text

POOL_SEGMENT = "(pooled)"


class Tally(NamedTuple):
    """Threshold rows that are alike. N scores make at most sqrt(2N) distinct group sizes."""

    grouping: str
    alpha: float
    side: str
    status: str
    n: int
    rank: int | None
    shared_threshold: float | None
    has_null_key: bool
    groups: int
    n_excluded: int
    digest: int


@dataclass(frozen=True)
class Thresholds:
    table: DataFrame
    tallies: tuple[Tally, ...]

    @classmethod
    def of(cls, table: DataFrame) -> Self:
        tallies = (
            table.withColumn("values", F.map_values("group_key"))
            .groupBy(
                "grouping",
                "alpha",
                "side",
                "status",
                "n",
                "rank",
                F.expr(f"if(grouping = '{OVERALL}' OR status = 'pool', threshold, NULL)"),
                # Whether a key is null: nulls sort first.
                F.expr("coalesce(size(values) > 0 AND get(sort_array(values), 0) IS NULL, false)"),
            )
            .agg(
                F.expr("count(*)"),
                F.expr("sum(n_excluded)"),
                F.expr("bit_xor(xxhash64(grouping, values, segment, alpha, side, n, threshold))"),
            )
        )
        return cls(table, tuple(Tally(*row) for row in tallies.collect()))

    @property
    def rows(self) -> int:
        return sum(tally.groups for tally in self.tallies)

    @property
    def digest(self) -> int:
        """A checksum of the table that does not depend on row order."""
        return sum(tally.digest for tally in self.tallies)

    def tallies_of(self, grouping: Grouping, **where: object) -> list[Tally]:
        where["grouping"] = grouping_name(grouping)
        return [t for t in self.tallies if all(getattr(t, k) == v for k, v in where.items())]

    def shared(self, grouping: Grouping, alpha: float, side: str) -> Tally | None:
        """The finite threshold that needs no lookup: the marginal one, or a grouping's pool."""
        found = self.tallies_of(grouping, alpha=alpha, side=side)
        return next((t for t in found if t.shared_threshold is not None and t.rank), None)

    def otherwise(self, grouping: Grouping, alpha: float, slots: Iterable[str]) -> Entry:
        """What a row gets that finds no group of this grouping."""
        tallies = {slot: self.shared(grouping, alpha, slot) for slot in slots}
        shared = {slot: t.shared_threshold if t else None for slot, t in tallies.items()}
        return entry_without_lookup(not grouping, shared)

    def published(self, calibration_id: str) -> DataFrame:
        """The table as users see it, with the range of each threshold's true coverage."""
        pairs = sorted({(t.n, t.rank) for t in self.tallies if t.rank})
        lowest, highest = coverage_range(*np.array(pairs, dtype=np.int64).reshape(-1, 2).T)
        ranges = local_frame(
            self.table.sparkSession,
            [
                {"size": n, "k": rank, "p05": low, "p95": high}
                for (n, rank), low, high in zip(pairs, lowest, highest, strict=True)
            ],
            "size bigint, k bigint, p05 double, p95 double",
        )
        return self.table.join(
            F.broadcast(ranges), F.expr("n = size AND rank = k"), "left"
        ).selectExpr(
            f"{sql_text(calibration_id)} AS calibration_id",
            *("grouping", "group_key", "segment", "alpha", "side"),
            *("n", "n_excluded", "rank", "threshold", "status"),
            "if(status = 'small_group', 1D, p05) AS coverage_p05",
            "if(status = 'small_group', 1D, p95) AS coverage_p95",
        )


def naming(names: str, values: str) -> list[str]:
    """`grouping`, `group_key` and `segment`, from two array<string>. Null values name the pool."""
    return [
        f"if(size({names}) = 0, '{OVERALL}', array_join({names}, ',')) AS grouping",
        f"map_from_arrays({names}, {values}) AS group_key",
        f"CASE WHEN {values} IS NULL THEN '{POOL_SEGMENT}' WHEN size({names}) = 0 THEN '{OVERALL}'"
        f" ELSE array_join({values}, ' / ', 'null') END AS segment",
    ]


def pick(values: Iterable[str], by: str) -> str:
    """SQL for the value whose index the column `by` holds."""
    return f"array({', '.join(values)})[{by}]"
