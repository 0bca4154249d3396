"""Small files (configs, models, reports), local or on any file system that Spark reaches."""

import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from conformal_spark.errors import ConformalError, refuse_above
from conformal_spark.settings.yaml_file import MAX_CONFIG_BYTES
from conformal_spark.spark.frames import one_row
from conformal_spark.spark.hadoop import HadoopPath
from conformal_spark.spark.session import has_jvm, is_submitted, start_java

_SCHEME = re.compile(r"[A-Za-z][\w+.-]+:/")


@contextmanager
def local_copy(path: str, most: int, spark: SparkSession | None = None) -> Iterator[Path | None]:
    """A file or folder from the working folder, --files or Spark's file system. None if absent.

    A config is read without `spark`, since its settings must be known before a session starts.
    """
    if (local := local_path(path)) or not (is_submitted() or _SCHEME.match(path)):
        yield local
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "copy"
        if spark is not None and not has_jvm(spark):
            _copy_through_sql(spark, path, most, copy)
        else:
            shipped = _shipped() if spark is None or is_submitted() else {}
            remote = HadoopPath.of(spark, shipped.get(path, path))
            if remote.exists():
                refuse_above(most, remote.size(), path)
                remote.copy_to(copy)
        yield copy if copy.exists() else None


def local_path(path: str) -> Path | None:
    """If the path is on this machine, and exists."""
    local = Path(path).expanduser()
    return local if not _SCHEME.match(path) and local.exists() else None


def read_config(path: str, spark: SparkSession | None = None) -> bytes:
    """A config's content, from wherever `local_copy` looks."""
    with local_copy(path, MAX_CONFIG_BYTES, spark) as file:
        if file is None or not file.is_file():
            raise ConformalError(
                f"The config {path} does not exist. Correct the path; "
                "with spark-submit, ship the file with --files."
            )
        refuse_above(MAX_CONFIG_BYTES, file.stat().st_size, path)
        return file.read_bytes()


def _shipped() -> dict[str, str]:
    """Where each of spark-submit's --files comes from, by the name that the job knows it by."""
    conf = start_java()
    entries = ",".join(conf.get(key) or "" for key in ("spark.files", "spark.yarn.dist.files"))
    parts = (entry.partition("#") for entry in entries.split(",") if entry)
    return {alias or unquote(uri.rsplit("/", 1)[-1]): unquote(uri) for uri, _, alias in parts}


def _copy_through_sql(spark: SparkSession, path: str, most: int, copy: Path) -> None:
    """On Spark Connect there is no JVM to ask."""
    try:
        files = spark.read.options(recursiveFileLookup=True).format("binaryFile").load(path)
        refuse_above(most, one_row(files, "sum(length)")[0] or 0, path)
    except AnalysisException:
        return
    for name, content in files.select("path", "content").collect():
        file = copy / unquote(name).partition(urlsplit(path).path.rstrip("/"))[2].lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)


def write_file(spark: SparkSession, path: str, content: bytes) -> None:
    """Write where `local_copy` looks first. An old file stays until the new one is whole."""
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
