"""The rows that an input selects, and the files that they come from."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from conformal_spark.errors import ConformalError
from conformal_spark.inputs.needs import Needs
from conformal_spark.inputs.opening import Opened, files_under, open_source
from conformal_spark.inputs.sources import select_from, typed
from conformal_spark.settings.job import Source
from conformal_spark.spark.expressions import plan_of
from conformal_spark.spark.failures import SPARK_ERRORS
from conformal_spark.spark.hadoop import HadoopPath


@dataclass(frozen=True)
class Selection:
    """The rows of an input in one run."""

    spark: SparkSession
    source: Source
    run_id: str

    @cached_property
    def files(self) -> dict[str, str]:
        """Each file's true place, with Spark's name for it. Empty if the input is gone."""
        try:
            if self.source.table:
                listed = self.spark.table(self.source.table).inputFiles()
            else:
                listed = files_under(self.spark, self.source)
        except SPARK_ERRORS:
            return {}
        return {_true_place(uri): re.sub("^file:/+", "/", uri) for uri in listed}

    @cached_property
    def opened(self) -> Opened | None:
        try:
            return open_source(self.spark, self.source, (), {})
        except ConformalError:
            return None

    def rows(self, needs: Needs | None = None, within: set[str] | None = None) -> DataFrame:
        """The selected rows; where Spark can tell, only those in the files `within`."""
        if self.opened is None:
            raise ConformalError(f"Cannot read {self.source.name}.")
        frame = typed(self.opened, self.source, needs or Needs())
        if within and self.knows_files:
            file = F.regexp_replace("_metadata.file_path", "^file:/+", "/")
            frame = frame.where(file.isin([self.files[place] for place in within]))
        where = self.source.where or "true"
        return select_from(frame, f"WHERE (\n{where}\n)", {"run_id": self.run_id})

    @cached_property
    def knows_files(self) -> bool:
        """Whether each row tells its file. A view's rows do not."""
        assert self.opened
        try:
            return bool(self.opened.frame.select("_metadata.file_path").columns)
        except AnalysisException:
            return False

    @cached_property
    def _plan(self) -> str:
        return plan_of(self.opened.frame) if self.source.table and self.opened else ""

    @property
    def could_read_anything(self) -> bool:
        """A cached table, or a view of one that lists no files."""
        return not self.files and bool(re.search(r"\bView \(|InMemoryRelation", self._plan))

    def computes(self, name: str) -> bool:
        """Whether a view makes this column, as opposed to passing it on."""
        return f" AS {name}#" in self._plan.partition("== Optimized")[2]

    def to_store(self) -> str:
        """The source as JSON, with a path that a moved link or another folder does not change."""
        path = self.source.path and str(HadoopPath.of(self.spark, self.source.path))
        if path and path.startswith("file:"):
            path = "file:" + os.path.realpath(path.removeprefix("file:"))
        return self.source.to_store(path)


def _true_place(uri: str) -> str:
    scheme, _, path = unquote(uri).partition(":")
    return os.path.realpath("/" + path.lstrip("/")) if scheme == "file" else path
