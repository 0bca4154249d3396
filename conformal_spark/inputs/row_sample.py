"""Know the rows that something was fitted on, after their source may have changed."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.inputs.needs import Needs
from conformal_spark.inputs.shared_rows import CONTENT, content_of, is_coincidence
from conformal_spark.settings.spec import folded
from conformal_spark.spark import columns
from conformal_spark.spark.frames import local_frame, one_row

_SIZE = 1000
# Among so many rows, one in 15 that were fitted on would show 19 times in 20.
_FEWEST_TO_TELL = 45


class Change(NamedTuple):
    """As shares of the rows that there were."""

    lost: float
    gained: float


@dataclass(frozen=True)
class RowSample:
    """Hashes of the rows whose hash is a multiple of `step`, and how often each occurs."""

    kinds: dict[str, str]  # of the hashed columns
    step: int
    copies: list[tuple[int, int]]

    @classmethod
    def of(cls, frame: DataFrame, names: Iterable[str], rows: int) -> Self:
        kinds = {name: columns.value_kind(frame, name) for name in names}
        step = max(rows // _SIZE, 1)
        copies = cls(kinds, step, [])._copies_in(frame).collect()
        return cls(kinds, step, sorted(map(tuple, copies)))

    @property
    def needs(self) -> Needs:
        """To read text with the types that the hashed rows had."""
        return Needs(settled={folded(name): kind for name, kind in self.kinds.items()})

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    def change_in(self, rows: DataFrame) -> Change:
        """How the rows differ from those that the sample was taken from."""
        if not self._fits(rows):
            return Change(lost=1, gained=1)
        now = self._copies_in(rows).withColumnRenamed("copies", "now")
        both = self._frame(rows).join(now, CONTENT, "full").fillna(0)
        counts = one_row(both, "sum(greatest(copies - now, 0))", "sum(greatest(now - copies, 0))")
        size = max(sum(copies for _, copies in self.copies), 1)
        return Change(*((count or 0) / size for count in counts))

    def is_among(self, rows: DataFrame) -> bool | None:
        """Whether more of the sample is among the rows than by chance. None if it cannot tell."""
        if not self._fits(rows):
            return None
        theirs = self._copies_in(rows).localCheckpoint(eager=False)
        if not is_coincidence(self._frame(rows), theirs):
            return True
        unique = sum(copies == 1 for _, copies in self.copies)
        is_distinctive = 2 * unique > len(self.copies)
        can_tell = is_distinctive and (self.step == 1 or theirs.count() >= _FEWEST_TO_TELL)
        return False if can_tell else None

    def _fits(self, rows: DataFrame) -> bool:
        return all(columns.has_column(rows, name) for name in self.kinds)

    def _copies_in(self, rows: DataFrame) -> DataFrame:
        values = rows.select(*(columns.column(rows, name) for name in self.kinds))
        hashes = values.select(content_of(values, values.columns))
        sampled = hashes.where(F.col(CONTENT) % self.step == 0)
        return sampled.groupBy(CONTENT).agg(F.count("*").alias("copies"))

    def _frame(self, like: DataFrame) -> DataFrame:
        rows = [{CONTENT: content, "copies": copies} for content, copies in self.copies]
        return local_frame(like.sparkSession, rows, f"{CONTENT} bigint, copies bigint")
