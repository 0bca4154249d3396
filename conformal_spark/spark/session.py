"""The Spark session of a command: spark-submit's if there is one, else a local one."""

import logging
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyspark
from pyspark.sql import SparkSession

from conformal_spark.errors import ConformalError

TINY_BYTES = 4 * 2**20
_UNCOMPILED = {
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
}
_DEFAULTS = {
    "spark.app.name": "conformal-spark",
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    # Recording the Python call site of every Column costs more than a small job does.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
}
_COMPILING = {
    # A coverage query has six sums per alpha, and is several times slower without codegen.
    "spark.sql.codegen.maxFields": "400",
    # The JVM interprets longer methods. CSV checks or ten alphas reach that, and run 3x slower.
    "spark.sql.codegen.hugeMethodLimit": "8000",
}
_READING = {
    # Otherwise a CSV row with too many fields passes whenever a query reads only some columns.
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    # Otherwise Spark 4 knows only a handful of encodings, and windows-1252 is not among them.
    "spark.sql.legacy.javaCharsets": "true",
}


def is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def has_jvm(spark: SparkSession) -> bool:
    """False on Spark Connect."""
    return not type(spark).__module__.startswith("pyspark.sql.connect")


def ml_handle(spark: SparkSession) -> Any:
    """PySpark 3.5 keeps ML metadata through the context; 4 through the session, as Connect must."""
    return spark.sparkContext if spark.version < "4" else spark


def local_settings(tiny: bool = False) -> dict[str, str]:
    """On `tiny` input, compiling and planning take longer than the work that they would save."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if os.name == "posix" else 0
    quiet = Path(__file__).with_name("log4j2.properties").as_uri()
    java = [
        "-XX:+IgnoreUnrecognizedVMOptions -XX:+UseParallelGC",
        "-XX:TieredStopAtLevel=1" if tiny else "-XX:+UseTransparentHugePages",
        f"-XX:ReservedCodeCacheSize=256m -Dlog4j2.configurationFile={quiet}",
    ]
    settings = {
        "spark.master": "local[*]",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": f"{min(max(memory // 2**30 // 4, 1), 16)}g",
        "spark.driver.extraJavaOptions": " ".join(java),
        "spark.sql.shuffle.partitions": "1" if tiny else str(4 * (os.cpu_count() or 1)),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return settings | (_UNCOMPILED if tiny else {})


def is_tiny(paths: Sequence[str | None]) -> bool:
    """Whether all are local files or flat folders, and small. None stands for a table."""
    places = [Path(path) for path in paths if path and os.path.exists(path)]
    files = (file for p in places for file in (p.iterdir() if p.is_dir() else [p]))
    sizes = accumulate(file.stat().st_size if file.is_file() else TINY_BYTES for file in files)
    return len(places) == len(paths) and all(size < TINY_BYTES for size in sizes)


def start_session(
    settings: Mapping[str, str], uses_catalog: bool = False, tiny: bool = False
) -> SparkSession:
    if (active := SparkSession.getActiveSession()) is not None:
        return active
    wanted = _DEFAULTS | _COMPILING | _READING
    if uses_catalog:
        wanted["spark.sql.catalogImplementation"] = "hive"
    if not is_submitted() and settings.get("spark.master", "local").startswith("local"):
        wanted |= local_settings(tiny)
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    wanted |= settings
    conf = start_java(wanted)
    for name, value in wanted.items():
        if not (is_submitted() and conf.contains(name)):
            conf.set(name, value)
    # PySpark 4 logs each analysis error as JSON, even one that is caught and explained.
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        logging.getLogger(name).disabled = True
    return SparkSession.builder.config(conf=conf).getOrCreate()


@contextmanager
def command_session(
    settings: Mapping[str, str], uses_catalog: bool, tiny: bool
) -> Iterator[SparkSession]:
    """A session that already runs takes what settings it can, for the length of the command."""
    active, spark = SparkSession.getActiveSession(), start_session(settings, uses_catalog, tiny)
    with with_settings(spark, settings) if active else nullcontext():
        yield spark


@contextmanager
def with_settings(spark: SparkSession, settings: Mapping[str, str]) -> Iterator[None]:
    """Give a running session those of the job's settings that it can still take, for a while."""
    wanted = {**_READING, **_COMPILING, **settings}
    before = {name: spark.conf.get(name, None) for name in wanted if spark.conf.isModifiable(name)}
    try:
        for name in before:
            spark.conf.set(name, wanted[name])
        yield
    finally:
        for name, value in before.items():
            if value is None:
                spark.conf.unset(name)
            else:
                spark.conf.set(name, value)


def start_java(settings: Mapping[str, str] | None = None) -> "pyspark.SparkConf":
    """Launch the JVM, or connect to spark-submit's, and give the settings that it started with."""
    if not is_submitted():
        _require_java()
    launch = pyspark.SparkConf(loadDefaults=False).setAll(
        list((settings or local_settings()).items())
    )
    pyspark.SparkContext._ensure_initialized(conf=launch)
    return pyspark.SparkConf()


def _require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(home, "bin") if home else None):
        where = "in JAVA_HOME" if home else "on the PATH"
        raise ConformalError(f"Java was not found {where}. Install Java 17+ and set JAVA_HOME.")
