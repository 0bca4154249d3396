"""One command's session, inputs and output. Nothing is published until every step has worked."""

import hashlib
import platform
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from typing import Any, NamedTuple

from pyspark.sql import DataFrame, SparkSession

from conformal_spark.core import columns
from conformal_spark.core.calibration import Calibration
from conformal_spark.core.frames import local_frame
from conformal_spark.core.model import Model
from conformal_spark.errors import ConformalError
from conformal_spark.io.catalog_store import CatalogStore
from conformal_spark.io.folder_store import FolderStore
from conformal_spark.io.history import History
from conformal_spark.io.sources import Needs, read_source
from conformal_spark.io.store import Draft, Store
from conformal_spark.io.tables import FORMAT_VERSION, RUN, SCHEMAS, ddl
from conformal_spark.settings import Config, Source
from conformal_spark.spec import ModelRef, Spec, folded
from conformal_spark.version import VERSION


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def check_run_id(run_id: str) -> str:
    if not re.fullmatch(r"[!-~]([ -~]{0,78}[!-~])?", run_id) or run_id.startswith("__"):
        raise ConformalError(
            f"{run_id!r:.100} cannot be a run id. Use 1 to 80 printable ASCII characters that do "
            "not start with __, such as 2026-03-01."
        )
    return run_id


def underived(spec: Spec, names: Iterable[str]) -> list[str]:
    derived = set(map(folded, spec.derive))
    return [name for name in names if folded(name) not in derived]


def feature_kinds(frame: DataFrame, spec: Spec, models: Mapping[str, Model]) -> dict[str, str]:
    names = underived(spec, (name for model in models.values() for name in model.features))
    return {name: columns.value_kind(frame, name) for name in names}


class ColumnKinds(NamedTuple):
    """The calibration input's types, which later CSV inputs are read by."""

    groups: Mapping[str, str]
    features: Mapping[str, str]

    @classmethod
    def of(cls, frame: DataFrame, spec: Spec, models: Mapping[str, Model]) -> "ColumnKinds":
        derived = columns.with_derived(frame, spec, spec.interval_inputs)
        return cls(columns.group_kinds(derived, spec), feature_kinds(frame, spec, models))


def needs_of(
    spec: Spec,
    models: Mapping[str, Model],
    *,
    labelled: bool,
    audited: bool = False,
    kinds: ColumnKinds | None = None,
) -> Needs:
    numbers = [source for source in spec.roles.values() if isinstance(source, str)]
    features = [name for model in models.values() for name in model.features]
    return Needs(
        numbers=underived(spec, [spec.label] * labelled + numbers),
        keys=underived(spec, spec.key_columns if audited else spec.group_columns),
        values=underived(spec, [*features, *(spec.discover if audited else ())]),
        expressions=list(spec.derive.values()),
        kinds=kinds.groups if kinds else {},
        feature_kinds=kinds.features if kinds else {},
    )


class Job:
    def __init__(self, spark: SparkSession, config: Config, run_id: str | None = None) -> None:
        self.spark, self.config = spark, config
        self.run_id = now() if run_id is None else check_run_id(run_id)
        self.summaries: list[str] = []
        self._drafts: list[Draft] = []

    @cached_property
    def store(self) -> Store:
        output = self.config.output
        if output is None:
            raise ConformalError("The config has no `output`. Add `output: {path: out}`.")
        return (
            FolderStore(self.spark, output.path)
            if output.path
            else CatalogStore(self.spark, output)
        )

    @cached_property
    def history(self) -> History:
        return History(self.store)

    def source(self, name: str) -> Source:
        if (source := getattr(self.config.inputs, name)) is None:
            raise ConformalError(
                f"The config has no `inputs.{name}`. Add it, as `{name}: {{path: ...}}` "
                "or `{table: ...}`."
            )
        return source

    def read(self, name: str, needs: Needs) -> DataFrame:
        """Open an input and check its columns, which takes no pass over typed formats."""
        source = self.source(name)
        try:
            frame = read_source(self.spark, source, self.run_id, needs)
            for column in needs.required:
                (columns.number if column in needs.numbers else columns.field)(frame, column)
        except ConformalError as error:
            raise ConformalError(f"inputs.{name}: {error}") from None
        return frame

    def refuse_overlaps(self, read: Mapping[str, DataFrame]) -> None:
        """No input, even one that this command leaves unread, may overlap the output."""
        for name, source in self.config.inputs:
            if source and (source.path or name in read):
                self.store.refuse_overlap(source, read.get(name))

    def input_hash(self, name: str) -> str:
        selection = self.source(name).selection
        bound = self.run_id if ":run_id" in selection[1] else ""
        return hashlib.sha256(repr((selection, bound)).encode()).hexdigest()[:16]

    def draft(self, table: str, rows: DataFrame, **partition: str) -> DataFrame:
        """Write this run's rows out of sight, and return them as written."""
        if table in SCHEMAS:
            rows = rows.select(*SCHEMAS[table].names)
        self._drafts.append(self.store.draft(table, {RUN: self.run_id, **partition}, rows))
        return self._drafts[-1].rows

    def record(
        self, step: str, calibration: Calibration, calibration_run: str, **facts: Any
    ) -> None:
        """A step's last write."""
        spec, models = calibration.spec, calibration.models
        resolved = {
            role: ModelRef(model=model.source, features=model.features, trusted=model.trusted)
            for role, model in models.items()
        }
        record = facts | {
            "calibration_id": calibration.id,
            "calibration_run": calibration_run,
            "format_version": FORMAT_VERSION,
            "spec": spec.replace(**resolved).model_dump_json(),
            "key_types": calibration.key_kinds,
            "model_hashes": {role: model.sha256 for role, model in models.items()},
            "model_sources": {role: model.source for role, model in models.items()},
            "versions": {
                "conformal-spark": VERSION,
                "spark": self.spark.version,
                "python": platform.python_version(),
                "scikit-learn": version("scikit-learn"),
            },
            "finished_at": now(),
        }
        self.draft("runs", local_frame(self.spark, [record], ddl("runs")), step=step)

    @contextmanager
    def publishing(self) -> Iterator[None]:
        """Publish the drafts in the order written if the block succeeds, else drop them."""
        _ = self.history  # Refuses an output that is foreign or from the future.
        try:
            yield
            while self._drafts:
                self._drafts[0].publish()
                del self._drafts[0]
        except BaseException:
            for draft in self._drafts:
                draft.discard()
            self.store.abandon()
            raise
        finally:
            self._drafts.clear()
            del self.history
