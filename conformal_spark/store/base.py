"""What every kind of output has in common: write a draft, check it, then publish it."""

import hashlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession

from conformal_spark.errors import ConformalError
from conformal_spark.settings.job import Source
from conformal_spark.spark.hadoop import HadoopPath

# Holds drafts, outside every table, and marks its parent folder as ours.
WORK_FOLDER = "_conformal_spark"
# Statistics of a constant column help no query, and cost a tenth of the write.
_WRITE_OPTIONS = {
    "parquet.column.statistics.enabled#calibration_id": "false",
    "parquet.size.statistics.enabled": "false",
}
Partition = Mapping[str, str]


class Draft(ABC):
    """The complete new rows of one partition, not yet visible."""

    rows: DataFrame

    @abstractmethod
    def publish(self) -> None: ...

    @abstractmethod
    def discard(self) -> None: ...


@dataclass
class DeferredDraft(Draft):
    """Rows, and the calls that publish or discard them."""

    rows: DataFrame
    on_publish: Callable[[], object]
    on_discard: Callable[[], object]

    def publish(self) -> None:
        self.on_publish()

    def discard(self) -> None:
        self.on_discard()


class Store(ABC):
    def __init__(self, spark: SparkSession, name: str) -> None:
        self.spark, self.name = spark, name
        self._writer = uuid.uuid4().hex

    @abstractmethod
    def read(self, table: str, run_id: str | None = None) -> DataFrame | None:
        """One run's rows or all rows, with the partition columns. None if there is no table."""

    @abstractmethod
    def run_ids(self, table: str) -> list[str]: ...

    @abstractmethod
    def draft(self, table: str, partition: Partition, rows: DataFrame) -> Draft: ...

    @abstractmethod
    def locations(self) -> list[str]:
        """The folders that writing may change."""

    def declared_types(self, table: str) -> dict[str, str]:
        """The column types that hold for a table even when all of its runs are replaced."""
        return {}

    def abandon(self) -> None:  # noqa: B027
        """Leave no trace of a command that published nothing."""

    def refuse_overlap(self, source: Source, rows: DataFrame | None) -> None:
        if source.path:
            read = HadoopPath.of(self.spark, source.path).matches()
        else:
            read = rows.inputFiles() if rows else []
        for location in map(_comparable, self.locations()):
            for path in map(_comparable, read):
                if path.startswith(location) or location.startswith(path):
                    raise ConformalError(
                        f"The output {self.name} overlaps the input {source.name}, and could "
                        "replace it or be read as part of it. Choose a separate output."
                    )


def _comparable(path: str) -> str:
    return unquote(path).replace(":///", ":/").rstrip("/") + "/"


def partition_path(
    spark: SparkSession, table_folder: HadoopPath, partition: Partition
) -> HadoopPath:
    utils = spark._jvm.org.apache.spark.sql.catalyst.catalog.ExternalCatalogUtils  # type: ignore[union-attr]
    return table_folder / "/".join(f"{k}={utils.escapePathName(v)}" for k, v in partition.items())


@dataclass
class FolderDraft(Draft):
    """Parquet files in the work folder, published by renaming."""

    rows: DataFrame
    attempt: HadoopPath
    family: str  # starts the name of every draft of this target
    writer: str  # is in the name of every draft of this command
    target: HadoopPath

    @classmethod
    def write(
        cls, rows: DataFrame, work: HadoopPath, target: HadoopPath, writer: str
    ) -> "FolderDraft":
        # Executors of a killed attempt may still be writing, so no two attempts share a folder.
        family = hashlib.sha256(str(target).encode()).hexdigest()[:16]
        attempt = work / f"{family}-{writer}-{uuid.uuid4().hex}"
        try:
            rows.write.options(**_WRITE_OPTIONS).parquet(str(attempt / "new"))
        except Exception:
            attempt.delete()
            raise
        written = rows.sparkSession.read.schema(rows.schema).parquet(str(attempt / "new"))
        return cls(written, attempt, family, writer, target)

    def publish(self) -> None:
        old = self.attempt / "old"
        if self.target.exists():
            self.target.move_to(old)
        try:
            (self.attempt / "new").move_to(self.target)
        except Exception:
            if old.exists():
                old.move_to(self.target)
            raise
        self.attempt.delete()
        for name in self.attempt.parent.names():
            if name.startswith(self.family) and self.writer not in name:
                (self.attempt.parent / name).delete()

    def discard(self) -> None:
        if not (self.attempt / "old").exists():
            self.attempt.delete()
