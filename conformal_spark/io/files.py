"""Small files (configs, models, reports), local or on any file system that Spark reaches."""

import os
import re
import uuid
from collections.abc import Callable
from pathlib import Path

from pyspark import SparkFiles
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from conformal_spark.errors import ConformalError
from conformal_spark.io.hadoop import HadoopPath
from conformal_spark.io.session import is_submitted

_SCHEME = re.compile(r"[A-Za-z][\w+.-]+:/")


def read_file(path: str, session: Callable[[], SparkSession], most: int) -> bytes | None:
    """Look in the working folder, then in --files, then ask Spark. None if absent."""
    too_large = ConformalError(
        f"{path} is larger than the limit of {most:,} bytes. Check the path."
    )
    if not _SCHEME.match(path):
        local = Path(path).expanduser()
        if not local.is_file() and is_submitted() and session():
            local = Path(SparkFiles.get(local.name)) if local.name == path else local
        if local.is_file():
            if local.stat().st_size > most:
                raise too_large
            return local.read_bytes()
        if not is_submitted():
            return None
    try:
        files = session().read.format("binaryFile").load(path)
    except AnalysisException:
        return None
    found = files.selectExpr(f"if(length <= {most}, content, NULL)").take(2)
    if len(found) != 1:
        return None
    if found[0][0] is None:
        raise too_large
    return bytes(found[0][0])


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
