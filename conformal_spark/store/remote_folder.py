"""A folder output over Spark Connect, which can read and add files but not move them."""

from functools import partial
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from conformal_spark.errors import ConformalError
from conformal_spark.store.base import DeferredDraft, Draft, Partition, Store
from conformal_spark.store.folder import foreign_output, table_reader
from conformal_spark.store.tables import RUN, TABLES


class RemoteFolderStore(Store):
    """The layout of `FolderStore`. It adds runs, and never replaces one."""

    def __init__(self, spark: SparkSession, path: str) -> None:
        super().__init__(spark, path)
        listing = spark.read.options(recursiveFileLookup=True).format("binaryFile")
        try:
            self._files = listing.load(path).inputFiles()
        except AnalysisException:
            self._files = []
        if self._files and not any(map(self.run_ids, TABLES)):
            raise foreign_output(path, [unquote(file.rpartition("/")[2]) for file in self._files])

    def read(self, table: str, run_id: str | None = None) -> DataFrame | None:
        if not self.run_ids(table):
            return None
        rows = table_reader(self.spark, table).parquet(f"{self.name}/{table}")
        return rows if run_id is None else rows.where(F.col(RUN) == run_id)

    def run_ids(self, table: str) -> list[str]:
        # A name is escaped once as a partition, and once more in its URI.
        tails = (unquote(file).partition(f"/{table}/{RUN}=")[2] for file in self._files)
        return sorted({unquote(tail.partition("/")[0]) for tail in tails if tail})

    def draft(self, table: str, partition: Partition, rows: DataFrame) -> Draft:
        if partition[RUN] in self.run_ids(table):
            raise ConformalError(
                f"{self.name} already has a run '{partition[RUN]}', and Spark Connect cannot "
                "replace it safely. Choose another run id."
            )
        placed = rows.withColumns({name: F.lit(value) for name, value in partition.items()})
        writer = placed.write.mode("append").partitionBy(*partition)
        return DeferredDraft(rows, partial(writer.parquet, f"{self.name}/{table}"), lambda: None)

    def locations(self) -> list[str]:
        return [self.name]
