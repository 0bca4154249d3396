"""The values that a calibration saw in its text features, to notice when they are renamed."""

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.spark import columns
from conformal_spark.spark.frames import union

# A value is familiar if it has at least one in so many rows.
_MOST_VALUES = 1000
# Each day brings a new one.
_DATE = r"^\d{4}-\d\d-\d\d"


class Familiar(NamedTuple):
    """Of one feature in the calibration rows."""

    hashes: list[int]  # of the familiar values
    rows: int
    nulls: int
    strangers: int  # rows that would be unfamiliar if each in turn were left out


def familiar_values(frame: DataFrame, kinds: Mapping[str, str], rows: int) -> dict[str, Familiar]:
    """`frame` has about `rows` rows, and `kinds` has the features' types."""
    if not (names := [name for name, kind in kinds.items() if kind == "string"]):
        return {}
    fewest, count = rows // _MOST_VALUES + 1, F.col("count")

    def summary(at: int) -> DataFrame:
        counts = frame.groupBy(_hashed(frame, names[at]).alias("value")).count()
        return counts.agg(
            F.lit(at).alias("at"),
            F.sort_array(F.collect_list(F.when(count >= fewest, F.col("value")))).alias("hashes"),
            *(
                F.sum(F.when(is_so, count).otherwise(0)).alias(name)
                for name, is_so in (
                    ("rows", F.lit(True)),
                    ("nulls", F.col("value").isNull()),
                    ("strangers", F.col("value").isNotNull() & (count <= fewest)),
                )
            ),
        )

    found = union(map(summary, range(len(names)))).collect()
    return {names[at]: Familiar(*facts) for at, *facts in sorted(found)}


def unfamiliar_rows(
    frame: DataFrame, familiar: Mapping[str, Familiar]
) -> Iterator[tuple[str, int, int]]:
    """For each feature: its name, and how many of the rows are null in it, and unfamiliar."""
    counts = []
    for name, known in familiar.items():
        value = _hashed(frame, name)
        counts += [F.count_if(value.isNull()), F.count_if(~value.isin(known.hashes or [0]))]
    found = frame.agg(*counts).collect()[0] if counts else ()
    return zip(familiar, found[::2], found[1::2], strict=True)


def to_json(familiar: Mapping[str, Familiar]) -> str:
    return json.dumps(familiar, separators=(",", ":"))


def from_json(text: str | None) -> dict[str, Familiar]:
    return {name: Familiar(*facts) for name, facts in json.loads(text or "{}").items()}


def _hashed(frame: DataFrame, name: str) -> Column:
    text = columns.column(frame, name).cast("string")
    return F.when(text.rlike(_DATE), 0).when(text.isNotNull(), F.hash(text))
