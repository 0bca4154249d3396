"""One command's session, inputs and output. Nothing is published until every step has worked."""

import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from conformal_spark.errors import ConformalError, without_secrets
from conformal_spark.inputs.needs import Needs
from conformal_spark.inputs.selection import Selection
from conformal_spark.inputs.sources import read_source
from conformal_spark.settings import run_ids
from conformal_spark.settings.job import Config, Source
from conformal_spark.settings.roles import ROLES, ModelRef
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.frames import local_frame
from conformal_spark.store.base import Draft, Store
from conformal_spark.store.history import History
from conformal_spark.store.opening import open_store
from conformal_spark.store.tables import FORMAT_VERSION, RUN, SCHEMAS, ddl
from conformal_spark.thresholds.fitted import Fitted
from conformal_spark.version import VERSION


class Job:
    def __init__(
        self, spark: SparkSession, config: Config, run_id: str | None = None, dry_run: bool = False
    ) -> None:
        self.spark, self.config, self.dry_run = spark, config, dry_run
        self.run_id = run_ids.now() if run_id is None else run_ids.checked(run_id)
        self.is_run_id_given = run_id is not None
        self.summaries: list[str] = []
        self.watched: dict[str, Callable[[], DataFrame]] = {}
        self._drafts: list[Draft] = []
        self._voided: set[str] = set()
        self._recorded: set[str] = set()

    @cached_property
    def store(self) -> Store:
        output = self.config.output
        if output is None:
            raise ConformalError("The config has no `output`. Add `output: {path: out}`.")
        return open_store(self.spark, output)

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

    def selection(self, name: str) -> Selection:
        return Selection(self.spark, self.source(name), self.run_id)

    def read(self, name: str, needs: Needs) -> DataFrame:
        """Open an input and check its columns."""
        read = partial(read_source, self.spark, self.source(name), self.run_id, needs)
        self.watch(name, read)
        try:
            frame = read()
            for column in needs.required:
                (columns.number if column in needs.numbers else columns.field)(frame, column)
        except ConformalError as error:
            raise ConformalError(f"inputs.{name}: {error}") from None
        return frame

    def watch(self, name: str, read: Callable[[], DataFrame]) -> None:
        """Remember how an input is read, to find out after a failure whether it was the cause."""
        self.watched.setdefault(name, read)

    def refuse_overlaps(self, read: Mapping[str, DataFrame]) -> None:
        """No input, even one that this command leaves unread, may overlap the output."""
        for name, source in self.config.inputs:
            if source and (source.path or name in read):
                self.store.refuse_overlap(source, read.get(name))

    def draft(self, table: str, rows: DataFrame, **partition: str) -> DataFrame:
        """Write this run's rows out of sight, and return them as written."""
        if table in SCHEMAS:
            rows = rows.select(*SCHEMAS[table].names)
        self._drafts.append(self.store.draft(table, {RUN: self.run_id, **partition}, rows))
        return self._drafts[-1].rows

    def clear(self, table: str, **partition: str) -> None:
        """Draft no rows in place of this run's, if it has any."""
        if self.run_id in self.store.run_ids(table):
            self.draft(table, local_frame(self.spark, [], ddl(table)), **partition)

    def void(self, step: str) -> None:
        """Withdraw a finished step of this run. Intervals may be in use, so their rows stay."""
        if self.run_id not in self.history.finished(step) or step in self._voided:
            return
        self._voided.add(step)
        self.clear("runs", step=step)
        if step == "evaluate":
            self.clear("coverage")
            self.clear("discoveries")

    @property
    def voided(self) -> list[str]:
        """The steps that this command withdrew and has not repeated."""
        return sorted(self._voided - self._recorded)

    def record(
        self, step: str, read: str | None, calibration: Fitted, calibration_run: str, **facts: Any
    ) -> None:
        """A step's last write. `read` names its input, if it has one."""
        models = calibration.models
        spec = _without_secrets(calibration.spec)
        context = asdict(calibration.context)
        record = facts | {
            **(context if step == "calibrate" else {"key_types": context["key_types"]}),
            "calibration_id": calibration.id,
            "calibration_run": calibration_run,
            "format_version": FORMAT_VERSION,
            "spec": spec.model_dump_json(),
            "model_hashes": {role: model.sha256 for role, model in models.items()},
            "model_sources": {role: spec.model_roles[role].model for role in models},
            "input": read and self.selection(read).to_store(),
            "input_hash": read and self.source(read).digest(self.run_id),
            "versions": {
                "conformal-spark": VERSION,
                "spark": self.spark.version,
                "python": platform.python_version(),
                "scikit-learn": version("scikit-learn"),
            },
            "finished_at": run_ids.now(),
        }
        self.draft("runs", local_frame(self.spark, [record], ddl("runs")), step=step)
        self._recorded.add(step)

    def publish(self) -> None:
        """Publish the drafts so far, in the order written."""
        while self._drafts and not self.dry_run:
            self._drafts[0].publish()
            del self._drafts[0]
            self.__dict__.pop("history", None)

    @contextmanager
    def publishing(self) -> Iterator[None]:
        """Publish the drafts if the block succeeds, and drop whatever is not published."""
        # Reading the history refuses an output that is foreign or from the future.
        self.history.refuse_other_label(self.run_id, self.config.label)
        try:
            yield
            self.publish()
        finally:
            while self._drafts:
                self._drafts.pop().discard()
            self.store.abandon()


def _without_secrets(spec: Spec) -> Spec:
    def hidden(setting: Any) -> Any:
        if isinstance(setting, ModelRef):
            return setting.but(model=without_secrets(setting.model))
        return tuple(map(hidden, setting)) if isinstance(setting, tuple) else setting

    return spec.replace(**{role: hidden(getattr(spec, role)) for role in ROLES})
