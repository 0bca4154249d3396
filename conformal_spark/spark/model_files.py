"""Models' files on their way to the driver, and on to the executors."""

import tempfile
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from weakref import WeakKeyDictionary

import pyspark
from pyspark.sql import SparkSession

from conformal_spark.models.base import Model
from conformal_spark.models.files import MAX_MODEL_BYTES, ModelFiles
from conformal_spark.models.python_model import PythonModel
from conformal_spark.settings.roles import ModelRef
from conformal_spark.spark.files import local_copy
from conformal_spark.spark.session import has_jvm

# A smaller model travels inside the UDF.
_SHARED_FROM_BYTES = 2**19
_added: WeakKeyDictionary[SparkSession, set[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class SparkModelFiles(ModelFiles):
    spark: SparkSession

    def fetched(self, path: str) -> AbstractContextManager[Path | None]:
        return local_copy(path, MAX_MODEL_BYTES, self.spark)

    def spark_model(self, reference: ModelRef, sha256: str, folder: Path) -> Model:
        from conformal_spark.spark.spark_model import load_spark_model  # pyspark.ml is slow.

        return load_spark_model(self.spark, reference, sha256, folder)


@dataclass(frozen=True)
class _SharedFile:
    name: str

    def __bytes__(self) -> bytes:
        return Path(pyspark.SparkFiles.get(self.name)).read_bytes()


def for_executors(spark: SparkSession, model: PythonModel) -> PythonModel:
    """Each executor fetches a large model once, as a file. A broadcast would fill the heaps."""
    if len(payload := bytes(model.payload)) < _SHARED_FROM_BYTES:
        return model
    file, added = (
        Path(_folder().name) / f"conformal-{model.sha256}",
        _added.setdefault(spark, set()),
    )
    if not file.exists():
        file.write_bytes(payload)
    if file.name not in added:
        if has_jvm(spark):
            spark.sparkContext.addFile(file.as_uri())
        else:
            spark.addArtifact(str(file), file=True)
        added.add(file.name)
    return replace(model, payload=_SharedFile(file.name))


@cache
def _folder() -> tempfile.TemporaryDirectory:
    """The driver serves these files for as long as it lives."""
    return tempfile.TemporaryDirectory(prefix="conformal-models-")
