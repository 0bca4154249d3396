"""Output as Parquet folders: <path>/<table>/conformal_run=<run id>/."""

from urllib.parse import unquote

from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from conformal_spark.errors import ConformalError, listed
from conformal_spark.spark.hadoop import HadoopPath
from conformal_spark.store.base import (
    WORK_FOLDER,
    Draft,
    FolderDraft,
    Partition,
    Store,
    partition_path,
)
from conformal_spark.store.tables import RUN, SCHEMAS, TABLES, partition_columns


class FolderStore(Store):
    def __init__(self, spark: SparkSession, path: str) -> None:
        super().__init__(spark, path)
        if set(path) & set("*?[]{}"):
            raise ConformalError(f"The output path {path} has a wildcard. Name one folder.")
        self._root = HadoopPath.of(spark, path)
        self._existed = self._root.exists()
        names = self._root.names()
        # The work folder is empty between runs, and many tools drop it from a copy.
        runs = (self._root / "runs").names() if "runs" in names else []
        self._was_ours = WORK_FOLDER in names or any(run.startswith(f"{RUN}=") for run in runs)
        foreign = [] if self._was_ours else _visible(names)
        for table in set(TABLES) & set(names) if self._was_ours else ():
            inside = _visible((self._root / table).names())
            foreign += [f"{table}/{name}" for name in inside if not name.startswith(f"{RUN}=")]
        if foreign or self._root.is_file():
            raise foreign_output(path, foreign)

    def read(self, table: str, run_id: str | None = None) -> DataFrame | None:
        folder = self._root / table
        if run_id is not None:
            folder = partition_path(self.spark, folder, {RUN: run_id})
        if not _visible(folder.names()):
            return None
        if table not in SCHEMAS:
            return self.spark.read.parquet(str(folder)).withColumn(RUN, F.lit(run_id))
        reader = table_reader(self.spark, table).option("basePath", str(self._root / table))
        return reader.parquet(str(folder))

    def run_ids(self, table: str) -> list[str]:
        names = _visible((self._root / table).names())
        return [unquote(name.removeprefix(f"{RUN}=")) for name in names]

    def draft(self, table: str, partition: Partition, rows: DataFrame) -> Draft:
        target = partition_path(self.spark, self._root / table, partition)
        return FolderDraft.write(rows, self._root / WORK_FOLDER, target, self._writer)

    def locations(self) -> list[str]:
        return [str(self._root)]

    def abandon(self) -> None:
        work = self._root / WORK_FOLDER
        if not self._was_ours and self._root.names() == [WORK_FOLDER] and not work.names():
            work.delete(recursive=False)
            if not self._existed:
                self._root.delete(recursive=False)


def table_reader(spark: SparkSession, table: str) -> DataFrameReader:
    """For a table whose columns are fixed."""
    # Without a schema, Spark would read the run id 007 as the number 7.
    partitions = [T.StructField(name, T.StringType()) for name in partition_columns(table)]
    reader = spark.read.schema(T.StructType([*SCHEMAS[table], *partitions]))
    # Another run may be replacing its record at this moment.
    return reader.option("ignoreMissingFiles", table == "runs")


def foreign_output(path: str, names: list[str]) -> ConformalError:
    """The refusal of a folder that holds someone else's files."""
    return ConformalError(
        f"The output {path} holds {listed(names, 3)}, which conformal-spark did not write. "
        "Choose a new or empty folder."
    )


def _visible(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith((".", "_"))]
