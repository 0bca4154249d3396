"""A job's settings: a spec, and where to read and write."""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError

from conformal_spark.errors import without_secrets
from conformal_spark.settings.names import folded
from conformal_spark.settings.spec import Spec
from conformal_spark.settings.validation import AnyCase, Name, Names, Section, explain

ColumnType = Literal["string", "bigint", "double", "boolean", "date", "timestamp", "timestamp_ntz"]
Path = Annotated[Name, AfterValidator(os.path.expanduser)]
_FORMATS = {
    "csv": "csv",
    "tsv": "csv",
    "orc": "orc",
    "json": "json",
    "jsonl": "json",
    "ndjson": "json",
}
_LISTING = ("basepath", "recursivefilelookup", "pathglobfilter", "modifiedbefore", "modifiedafter")
_PARSING = (
    *("sep", "delimiter", "header", "encoding", "charset", "quote", "escape", "multiline"),
    *("linesep", "comment", "nullvalue", "dateformat", "timestampformat", "mergeschema"),
)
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

    def option(self, name: str) -> str | None:
        """Spark takes an option's name in any letter case."""
        return next((v for k, v in self.options.items() if k.lower() == name.lower()), None)

    @property
    def listing_options(self) -> dict[str, str]:
        """The options that choose files or reach them, as opposed to parsing them."""
        return {k: v for k, v in self.options.items() if k.lower() in _LISTING or "." in k}

    @property
    def encoding(self) -> str:
        return (self.option("encoding") or self.option("charset") or "utf-8").lower()

    @property
    def selection(self) -> tuple[str, str, str]:
        """Equal for two sources that plainly select the same rows."""
        place = posixpath.normpath(self.path) if self.path else self.name.replace("`", "").lower()
        pieces = re.split(r"""('[^']*'|"[^"]*")""", self.where or "")
        where = "".join(p if i % 2 else "".join(p.lower().split()) for i, p in enumerate(pieces))
        return place, where, repr(sorted(self.options.items()))

    def digest(self, run_id: str) -> str:
        bound = run_id if ":run_id" in self.selection[1] else ""
        return hashlib.sha256(repr((self.selection, bound)).encode()).hexdigest()[:16]

    def to_store(self, full_path: str | None) -> str:
        """As JSON, with only the options that are known to hold no secret."""
        options = {k: v for k, v in self.options.items() if k.lower() in (*_LISTING, *_PARSING)}
        path = full_path and without_secrets(full_path)
        stored = self.model_copy(update={"path": path, "options": options})
        return stored.model_dump_json(include=set(Source.model_fields), exclude_defaults=True)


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
    max_unbounded_share: Annotated[float, Field(ge=0, le=1)] | None = None
    max_unfamiliar_share: Annotated[float, Field(ge=0.05, le=1)] = 0.1
    min_labelled_share: Annotated[float, Field(ge=0, le=1)] = 0
    max_age_days: Annotated[float, Field(ge=0)] | None = None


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


def output_at(place: str | os.PathLike[str] | Mapping[str, Any]) -> Output:
    """A folder, or what a config has under `output`."""
    keys = place if isinstance(place, Mapping) else {"path": place}
    try:
        return Output(**{key: value and str(value) for key, value in keys.items()})  # type: ignore[arg-type]
    except ValidationError as error:
        raise explain(error, Output) from None
