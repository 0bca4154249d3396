"""Paths on Hadoop's file system API, so that local, s3a://, abfss:// and hdfs:// are all alike."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyspark
from pyspark.sql import SparkSession

from conformal_spark.errors import ConformalError
from conformal_spark.spark.session import has_jvm


@dataclass(frozen=True)
class HadoopPath:
    _new: Any
    _system: Any
    _path: Any

    @classmethod
    def of(cls, spark: SparkSession | None, text: str) -> "HadoopPath":
        """Without a session, Java must be running, and its launch settings apply."""
        if spark is not None and not has_jvm(spark):
            raise ConformalError(
                f"Writing to {text} needs a session with a JVM. On Spark Connect, save to a folder."
            )
        apache = pyspark.SparkContext._jvm.org.apache  # type: ignore[union-attr]
        if spark is None:
            conf = apache.spark.deploy.SparkHadoopUtil.get().conf()
        else:
            conf = spark._jsparkSession.sessionState().newHadoopConf()
        path = apache.hadoop.fs.Path(text)
        system = path.getFileSystem(conf)
        return cls(apache.hadoop.fs.Path, system, system.makeQualified(path))

    def __str__(self) -> str:
        return str(self._path.toString())

    def __truediv__(self, name: str) -> "HadoopPath":
        return self._at(self._new(f"{self}/{name}"))

    def _at(self, path: Any) -> "HadoopPath":
        return HadoopPath(self._new, self._system, path)

    @property
    def parent(self) -> "HadoopPath":
        return self._at(self._path.getParent())

    def exists(self) -> bool:
        return bool(self._system.exists(self._path))

    def is_file(self) -> bool:
        return bool(self._system.isFile(self._path))

    def names(self) -> list[str]:
        """What the folder holds; nothing if it does not exist."""
        statuses = self._system.listStatus(self._path) if self.exists() else []
        return [status.getPath().getName() for status in statuses]

    def matches(self) -> list[str]:
        """The paths that this one names, read as a glob."""
        return [status.getPath().toString() for status in self._system.globStatus(self._path) or []]

    def make_folder(self) -> None:
        self._system.mkdirs(self._path)

    def delete(self, recursive: bool = True) -> None:
        self._system.delete(self._path, recursive)

    def move_to(self, target: "HadoopPath") -> None:
        target.parent.make_folder()
        # Hadoop would move a folder into an existing one, and call that success.
        if target.exists() or not self._system.rename(self._path, target._path):
            raise OSError(f"Could not move {self} to {target}.")

    def size(self) -> int:
        """Of the file, or of all that the folder holds."""
        return int(self._system.getContentSummary(self._path).getLength())

    def copy_to(self, local: Path) -> None:
        """As a stream, so that the JVM's heap never holds a whole file."""
        self._system.copyToLocalFile(False, self._path, self._new(f"file://{local}"), True)

    def write(self, content: bytes) -> None:
        draft = self.parent / f".{uuid.uuid4().hex}"
        stream = self._system.create(draft._path)
        try:
            stream.write(bytearray(content))
        finally:
            stream.close()
        self.delete(recursive=False)
        draft.move_to(self)
