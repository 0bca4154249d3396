"""A job's settings: a spec, and where to read and write."""

import os
import posixpath
import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from conformal_spark.spec import Spec, folded
from conformal_spark.validation import AnyCase, Name, Names, Section

ColumnType = Literal["string", "bigint", "double", "boolean", "date", "timestamp"]
Path = Annotated[Name, AfterValidator(os.path.expanduser)]
_FORMATS = {
    "csv": "csv",
    "tsv": "csv",
    "orc": "orc",
    "json": "json",
    "jsonl": "json",
    "ndjson": "json",
}
_ENDING = re.compile(r"\.(\w+)(?:\.(?:gz|bz2|zst))?/*$")


class Source(Section):
    path: Path | None = None
    table: Name | None = None
    format: Annotated[Name, AnyCase] | None = None
    options: dict[str, str] = Field(default_factory=dict)
    where: Name | None = None
    types: dict[Name, Annotated[ColumnType, AnyCase]] = Field(default_factory=dict)
    decimal: Literal[".", ","] = "."

    def _problems(self) -> Iterator[str]:
        if (self.path is None) == (self.table is None):
            yield "give either `path` or `table`."

    @property
    def ending(self) -> str:
        found = _ENDING.search(self.path or "")
        return found.group(1).lower() if found else ""

    @property
    def file_format(self) -> str | None:
        return self.path and (self.format or _FORMATS.get(self.ending, "parquet"))

    @property
    def name(self) -> str:
        return self.path or self.table or ""

    @property
    def selection(self) -> tuple[str, str, str]:
        """Equal for two sources that plainly select the same rows."""
        place = posixpath.normpath(self.path) if self.path else self.name.replace("`", "").lower()
        pieces = re.split(r"""('[^']*'|"[^"]*")""", self.where or "")
        where = "".join(p if i % 2 else "".join(p.lower().split()) for i, p in enumerate(pieces))
        return place, where, repr(sorted(self.options.items()))


class Labels(Source):
    key: Annotated[Names, Field(min_length=1)]


class Inputs(Section):
    training: Source | None = None
    calibration: Source | None = None
    scoring: Source | None = None
    evaluation: Source | None = None
    labels: Labels | None = None

    def _problems(self) -> Iterator[str]:
        if self.evaluation and self.labels:
            yield "`labels` takes the place of `evaluation`. Keep one of them."
        for name in ("training", "evaluation"):
            other = getattr(self, name)
            if other and self.calibration and other.selection == self.calibration.selection:
                yield (
                    f"{name} and calibration have the same source and filter, which voids the "
                    "guarantee. Give each its own rows, for example with `where`."
                )


class Output(Section):
    path: Path | None = None
    database: Name | None = None
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9_]*$")] = ""
    format: Annotated[Literal["parquet", "delta", "iceberg"], AnyCase] | None = None

    def _problems(self) -> Iterator[str]:
        if (self.path is None) == (self.database is None):
            yield "give either `path` or `database`."
        if self.path and (self.prefix or self.format not in (None, "parquet")):
            yield "`prefix` and `format` go with `database`. Remove them."


class Gate(Section):
    fail_on: Annotated[Literal["guaranteed", "any", "never"], AnyCase] = "guaranteed"
    tolerance: Annotated[float, Field(ge=0, lt=1)] | None = None


class Training(Section):
    max_rows: Annotated[int, Field(ge=100, le=20_000_000)] = 500_000
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0


class Config(Spec):
    inputs: Inputs = Inputs()
    output: Output | None = None
    gate: Gate = Gate()
    train: Training = Training()
    spark: dict[str, str] = Field(default_factory=dict)

    @property
    def spec(self) -> Spec:
        return self.replace()

    def _problems(self) -> Iterator[str]:
        yield from super()._problems()
        if self.inputs.labels and self.keep is not None:
            kept = set(map(folded, self.keep))
            needed = [*self.inputs.labels.key, *self.key_columns, *self.discover]
            if missing := [name for name in needed if folded(name) not in kept]:
                yield f"late labels need {', '.join(missing)} in the intervals. Add to `keep`."
