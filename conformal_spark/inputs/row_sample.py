"""Know the rows that something was fitted on, after their source may have changed."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.inputs.needs import Needs
from conformal_spark.inputs.shared_rows import CONTENT, content_of, is_coincidence
from conformal_spark.settings.names import folded
from conformal_spark.spark import columns
from conformal_spark.spark.frames import local_frame, one_row

_SIZE = 1000
# Whole rows tell most. Their halves still tell if the other half is rounded or rewritten.
_SPARSENESS = {"whole": 1, "label": 4, "others": 4}
# Among so many rows, one in 15 that were fitted on would show 19 times in 20.
_FEWEST_TO_TELL = 45


class Change(NamedTuple):
    """As shares of the rows that there were."""

    lost: float
    gained: float


@dataclass(frozen=True)
class RowSample:
    """For each part of a row, the hashes that are multiples of a step, with their counts."""

    kinds: dict[str, str]  # of the hashed columns, the label first
    step: int
    copies: dict[str, list[tuple[int, int]]]

    @classmethod
    def of(cls, frame: DataFrame, names: Iterable[str], rows: int) -> Self:
        kinds = {name: columns.value_kind(frame, name) for name in names}
        sample = cls(kinds, max(rows // _SIZE, 1), {part: [] for part in _SPARSENESS})
        for part, content, copies in sorted(sample._copies_in(frame).collect()):
            sample.copies[part].append((content, copies))
        return sample

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @property
    def needs(self) -> Needs:
        """To read text with the types that the hashed rows had."""
        return Needs(settled={folded(name): kind for name, kind in self.kinds.items()})

    def change_in(self, rows: DataFrame) -> Change:
        """How the rows differ from those that the sample was taken from."""
        if "whole" not in self._parts_in(rows):
            return Change(lost=1, gained=1)
        now = self._copies_in(rows).where("part = 'whole'").withColumnRenamed("copies", "now")
        both = self._stored("whole", rows).join(now, CONTENT, "full").fillna(0)
        counts = one_row(both, "sum(greatest(copies - now, 0))", "sum(greatest(now - copies, 0))")
        size = max(sum(copies for _, copies in self.copies["whole"]), 1)
        return Change(*((count or 0) / size for count in counts))

    def found_in(self, rows: DataFrame) -> dict[str, bool]:
        """For each part that can tell: whether more of it is among the rows than by chance."""
        if not (parts := self._parts_in(rows)):
            return {}
        counted, found = self._copies_in(rows).localCheckpoint(eager=False), {}
        for part in parts:
            theirs = counted.where(F.col("part") == part)
            unique = sum(copies == 1 for _, copies in self.copies[part])
            if not is_coincidence(self._stored(part, rows), theirs):
                found[part] = True
            elif 2 * unique > len(self.copies[part]) and (
                self.step * _SPARSENESS[part] == 1 or theirs.count() >= _FEWEST_TO_TELL
            ):
                found[part] = False
        return found

    def _parts_in(self, rows: DataFrame) -> dict[str, list[str]]:
        label, *others = self.kinds
        parts = {"whole": [label, *others], "label": [label], "others": others}
        return {
            part: names
            for part, names in parts.items()
            if names and all(columns.has_column(rows, name) for name in names)
        }

    def _copies_in(self, rows: DataFrame) -> DataFrame:
        """`part`, CONTENT and `copies`."""
        parts = self._parts_in(rows)
        # Single precision, so that storing a column as such does not hide its rows.
        hashes = rows.select(
            *(content_of(rows, names, "float").alias(part) for part, names in parts.items())
        )
        is_sampled = {part: f"{part} % {self.step * _SPARSENESS[part]} = 0" for part in parts}
        entries = ", ".join(
            f"'{part}', if({sql}, {part}, NULL)" for part, sql in is_sampled.items()
        )
        return (
            hashes.where(" OR ".join(is_sampled.values()))
            .selectExpr(f"explode(map({entries})) AS (part, {CONTENT})")
            .dropna()
            .groupBy("part", CONTENT)
            .agg(F.count("*").alias("copies"))
        )

    def _stored(self, part: str, like: DataFrame) -> DataFrame:
        rows = [{CONTENT: content, "copies": copies} for content, copies in self.copies[part]]
        return local_frame(like.sparkSession, rows, f"{CONTENT} bigint, copies bigint")
