"""Output as catalog tables: <database>.<prefix><table>, partitioned by run."""

from functools import partial, reduce
from operator import and_
from urllib.parse import unquote

from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from conformal_spark.errors import ConformalError, first_line
from conformal_spark.settings.job import Output
from conformal_spark.settings.names import folded
from conformal_spark.spark.frames import sql_name, sql_text
from conformal_spark.spark.hadoop import HadoopPath
from conformal_spark.store.base import (
    WORK_FOLDER,
    DeferredDraft,
    Draft,
    FolderDraft,
    Partition,
    Store,
    partition_path,
)
from conformal_spark.store.tables import (
    FORMAT_VERSION,
    RUN,
    SCHEMAS,
    TABLES,
    comment,
    partition_columns,
)

_OWNER = "conformal_spark.format_version"


class CatalogStore(Store):
    def __init__(self, spark: SparkSession, output: Output) -> None:
        database = output.database or ""
        super().__init__(spark, database)
        self._database = ".".join(sql_name(part.strip("`")) for part in database.split("."))
        self._prefix = output.prefix.lower()
        self._format = output.format or str(spark.conf.get("spark.sql.sources.default")).lower()
        try:
            details = self._ask(f"DESCRIBE DATABASE {self._database}")
        except (AnalysisException, ParseException) as error:
            raise ConformalError(
                f"Cannot use the output database {database}: {first_line(error)}. "
                "Create it first, with CREATE DATABASE."
            ) from None
        self._home = details.get("Location", "")
        self._folders = {t: self._own_folder(t) for t in TABLES if self._exists(t)}

    def _ask(self, statement: str) -> dict[str, str]:
        return {row[0]: row[1] for row in self.spark.sql(statement).collect()}

    def _table(self, table: str) -> str:
        return f"{self._database}.{sql_name(self._prefix + table)}"

    def _exists(self, table: str) -> bool:
        return self.spark.catalog.tableExists(self._table(table))

    def _own_folder(self, table: str) -> str:
        name = self._table(table)
        if _OWNER not in self._ask(f"SHOW TBLPROPERTIES {name}"):
            raise ConformalError(
                f"The table {self.name}.{self._prefix}{table} was not made by conformal-spark. "
                "Choose another `prefix` or `database`."
            )
        details = self._ask(f"DESCRIBE EXTENDED {name}")
        self._format = details.get("Provider", self._format).lower()
        return details.get("Location", "")

    def read(self, table: str, run_id: str | None = None) -> DataFrame | None:
        if not self._exists(table):
            return None
        self.spark.catalog.refreshTable(self._table(table))
        rows = self.spark.read.option("ignoreMissingFiles", table == "runs").table(
            self._table(table)
        )
        # A table of an earlier format gains its new columns only when it is next written.
        for column in SCHEMAS.get(table, ()):
            if column.name not in rows.columns:
                rows = rows.withColumn(column.name, F.lit(None).cast(column.dataType))
        return rows if run_id is None else rows.where(F.col(RUN) == run_id)

    def run_ids(self, table: str) -> list[str]:
        if (rows := self.read(table)) is None:
            return []
        if self._format != "parquet":
            return [row[0] for row in rows.select(RUN).distinct().collect()]
        partitions = self.spark.sql(f"SHOW PARTITIONS {self._table(table)}").collect()
        return [unquote(row[0].split("/")[0].removeprefix(f"{RUN}=")) for row in partitions]

    def locations(self) -> list[str]:
        return list(filter(None, self._folders.values()))

    def declared_types(self, table: str) -> dict[str, str]:
        return dict(self.spark.table(self._table(table)).dtypes) if self._exists(table) else {}

    def draft(self, table: str, partition: Partition, rows: DataFrame) -> Draft:
        if self._format != "parquet":
            kept = rows.localCheckpoint()
            return DeferredDraft(
                kept, partial(self._overwrite, table, partition, kept), lambda: None
            )
        # Spark's own overwrite of a Parquet partition deletes the old rows before it has new ones.
        home = HadoopPath.of(self.spark, self._home)
        known = self._folders.get(table)
        folder = HadoopPath.of(self.spark, known) if known else home / (self._prefix + table)
        if not known and folder.names() and not self._exists(table):
            raise ConformalError(
                f"The folder {folder} has files but no table. "
                "Remove it, or choose another `prefix`."
            )
        target = partition_path(self.spark, folder, partition)
        files = FolderDraft.write(rows, folder.parent / WORK_FOLDER, target, self._writer)
        return DeferredDraft(
            files.rows, partial(self._swap, table, partition, files), files.discard
        )

    def _swap(self, table: str, partition: Partition, files: FolderDraft) -> None:
        name = self._table(table)
        self._create_or_extend(table, files.rows.schema)
        files.target = partition_path(
            self.spark, HadoopPath.of(self.spark, self._own_folder(table)), partition
        )
        files.publish()
        values = ", ".join(f"{column} = {sql_text(value)}" for column, value in partition.items())
        self.spark.sql(f"ALTER TABLE {name} ADD IF NOT EXISTS PARTITION ({values})")
        self.spark.catalog.refreshTable(name)

    def _overwrite(self, table: str, partition: Partition, rows: DataFrame) -> None:
        """Delta and Iceberg replace the matching rows in one commit."""
        self._create_or_extend(table, rows.schema)
        rows = rows.withColumns({column: F.lit(value) for column, value in partition.items()})
        whole = (
            self.spark.table(self._table(table))
            .limit(0)
            .unionByName(rows, allowMissingColumns=True)
        )
        same_partition = reduce(
            and_, (F.col(column) == value for column, value in partition.items())
        )
        whole.writeTo(self._table(table)).overwrite(same_partition)

    def _create_or_extend(self, table: str, schema: T.StructType) -> None:
        name, partitions = self._table(table), partition_columns(table)

        def declared(fields: list[T.StructField]) -> str:
            return ", ".join(
                f"{sql_name(f.name)} {_sql_type(f.dataType)} COMMENT {sql_text(comment(table, f))}"
                for f in fields
            )

        fields = [*schema, *(T.StructField(column, T.StringType()) for column in partitions)]
        self.spark.sql(
            f"CREATE TABLE IF NOT EXISTS {name} ({declared(fields)}) USING {self._format} "
            f"PARTITIONED BY ({', '.join(partitions)}) "
            f"TBLPROPERTIES ('{_OWNER}' = '{FORMAT_VERSION}')"
        )
        present = set(map(folded, self.spark.table(name).columns))
        if added := [field for field in schema if folded(field.name) not in present]:
            self.spark.sql(f"ALTER TABLE {name} ADD COLUMNS ({declared(added)})")


def _sql_type(kind: T.DataType) -> str:
    """Like simpleString, with the names of nested fields quoted."""
    if isinstance(kind, T.StructType):
        return f"struct<{', '.join(f'{sql_name(f.name)}: {_sql_type(f.dataType)}' for f in kind)}>"
    if isinstance(kind, T.ArrayType):
        return f"array<{_sql_type(kind.elementType)}>"
    if isinstance(kind, T.MapType):
        return f"map<{_sql_type(kind.keyType)}, {_sql_type(kind.valueType)}>"
    return kind.simpleString()
