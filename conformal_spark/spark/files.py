"""Small files (configs, models, reports), local or on any file system that Spark reaches."""

import os
import re
import uuid
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from conformal_spark.errors import ConformalError
from conformal_spark.models.base import Reader
from conformal_spark.models.loading import MAX_MODEL_BYTES
from conformal_spark.settings.yaml_file import MAX_CONFIG_BYTES
from conformal_spark.spark.hadoop import HadoopPath
from conformal_spark.spark.session import is_submitted, start_java

_SCHEME = re.compile(r"[A-Za-z][\w+.-]+:/")


def read_file(path: str, most: int, spark: SparkSession | None = None) -> bytes | None:
    """Look in the working folder, then in --files, then on Spark's file system. None if absent.

    A config is read without `spark`, since its settings must be known before a session starts.
    """
    local = Path(path).expanduser()
    if not _SCHEME.match(path) and local.is_file():
        with local.open("rb") as file:
            content: bytes | None = file.read(min(local.stat().st_size, most + 1))
    elif is_submitted():
        content = HadoopPath.of(spark, _shipped().get(path, path)).read(most + 1)
    elif not _SCHEME.match(path):
        content = None
    elif spark is None:
        start_java()
        content = HadoopPath.of(None, path).read(most + 1)
    else:
        content = _read_through_sql(spark, path, most + 1)
    if content and len(content) > most:
        raise ConformalError(f"{path} is larger than the limit of {most:,} bytes. Check the path.")
    return content


def read_config(path: str, spark: SparkSession | None = None) -> bytes:
    """A config's content, from wherever `read_file` looks."""
    if (content := read_file(path, MAX_CONFIG_BYTES, spark)) is None:
        raise ConformalError(
            f"The config {path} does not exist. Correct the path; "
            "with spark-submit, ship the file with --files."
        )
    return content


def model_reader(spark: SparkSession) -> Reader:
    """Reads model files from wherever `read_file` looks."""
    return partial(read_file, most=MAX_MODEL_BYTES, spark=spark)


def _shipped() -> dict[str, str]:
    """Where each of spark-submit's --files comes from, by the name that the job knows it by."""
    conf = start_java()
    entries = ",".join(conf.get(key) or "" for key in ("spark.files", "spark.yarn.dist.files"))
    parts = (entry.partition("#") for entry in entries.split(",") if entry)
    return {alias or unquote(uri.rsplit("/", 1)[-1]): unquote(uri) for uri, _, alias in parts}


def _read_through_sql(spark: SparkSession, path: str, most: int) -> bytes | None:
    """On Spark Connect there is no JVM to ask."""
    try:
        files = spark.read.format("binaryFile").load(path)
    except AnalysisException:
        return None
    found = files.selectExpr(f"substring(content, 1, {most})").take(2)
    return bytes(found[0][0]) if len(found) == 1 else None


def write_file(spark: SparkSession, path: str, content: bytes) -> None:
    """Write where `read_file` looks first. An old file stays until the new one is whole."""
    if _SCHEME.match(path):
        HadoopPath.of(spark, path).write(content)
        return
    target = Path(path).expanduser()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        os.replace(draft, target)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        raise ConformalError(
            f"Cannot write {path}: {error.strerror}. Choose another path."
        ) from None
