"""The store for an output."""

from pyspark.sql import SparkSession

from conformal_spark.settings.job import Output
from conformal_spark.spark.session import has_jvm
from conformal_spark.store.base import Store
from conformal_spark.store.catalog import CatalogStore
from conformal_spark.store.folder import FolderStore
from conformal_spark.store.remote_folder import RemoteFolderStore


def open_store(spark: SparkSession, output: Output) -> Store:
    """Refuses a folder or a table that is someone else's."""
    if output.path is None:
        return CatalogStore(spark, output)
    return (FolderStore if has_jvm(spark) else RemoteFolderStore)(spark, output.path)
