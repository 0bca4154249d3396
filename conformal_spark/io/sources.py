"""Open an input: a path or a table, its types, and its filter."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, ParseException, PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from conformal_spark.core import columns
from conformal_spark.core.frames import sql_name
from conformal_spark.errors import ConformalError, first_line
from conformal_spark.io.csv import read_csv
from conformal_spark.io.spark_errors import explained
from conformal_spark.io.text_values import converted, infer_kinds
from conformal_spark.settings import Source
from conformal_spark.spec import mentions


@dataclass(frozen=True)
class Needs:
    """How a step uses an input's columns. CSV has no types, so this decides them."""

    numbers: Sequence[str] = ()
    keys: Sequence[str] = ()
    values: Sequence[str] = ()  # features and searched columns: of any type
    expressions: Sequence[str] = ()
    kinds: Mapping[str, str] = field(default_factory=dict)  # of keys that must match stored ones
    feature_kinds: Mapping[str, str] = field(default_factory=dict)  # as the calibration saw them

    @property
    def required(self) -> list[str]:
        return [*self.numbers, *self.keys, *self.values]


def read_source(spark: SparkSession, source: Source, run_id: str, needs: Needs) -> DataFrame:
    frame = _open(spark, source, needs)
    kinds = _csv_kinds(frame, source, needs) if source.file_format == "csv" else {}
    kinds |= {columns.field(frame, name).name: kind for name, kind in source.types.items()}
    if kinds:
        frame = frame.select(*(_typed(f, kinds.get(f.name), source) for f in frame.schema))
    return _filtered(frame, source.where, run_id) if source.where else frame


def _open(spark: SparkSession, source: Source, needs: Needs) -> DataFrame:
    try:
        if source.table:
            return spark.read.options(**source.options).table(source.table)
        if source.file_format == "csv":
            return read_csv(spark, source, needs.required)
        strict = {"mode": "FAILFAST"} if source.file_format == "json" else {}
        reader = spark.read.format(source.file_format or "").options(**strict | source.options)
        return reader.load(source.name)
    except (PySparkException, Py4JJavaError) as error:
        cause = first_line(Exception(getattr(error, "java_exception", error)))
        what = (
            "table's name"
            if source.table
            else f"path, and that it holds {source.file_format} files"
        )
        raise explained(error) or ConformalError(
            f"Cannot read {source.name}: {cause}. Check the {what}."
        ) from None


def _csv_kinds(frame: DataFrame, source: Source, needs: Needs) -> dict[str, str]:
    """Columns that the job only carries along stay text, exactly as written."""

    def named(names: Sequence[str]) -> set[str]:
        return {columns.field(frame, n).name for n in names if columns.has_column(frame, n)}

    kinds = dict.fromkeys(named(needs.numbers), "double")
    keys = named(needs.keys)
    # One file may hold `07` or `7.5` where another does not. A model must not notice.
    features = {n: kind for f, kind in needs.feature_kinds.items() for n in named([f]) - keys}
    kinds |= {name: kind for name, kind in features.items() if kind in ("string", "double")}
    for name, kind in (dict(needs.kinds) | source.types).items():
        kinds |= dict.fromkeys(named([name]), kind)
    sql = " ".join([*needs.expressions, source.where or ""])
    values = named([*needs.values, *(name for name in frame.columns if mentions(sql, name))])
    inferred = infer_kinds(frame, (values | keys) - set(kinds), keys - values, source)
    for name, kind in inferred.items():
        kinds[name] = "double" if (kind, features.get(name)) == ("string", "bigint") else kind
    return kinds


def _typed(column: T.StructField, kind: str | None, source: Source) -> Column:
    if kind is None:
        return F.col(sql_name(column.name))
    if kind == "double" and isinstance(column.dataType, T.NumericType):
        return F.col(sql_name(column.name)).cast(kind).alias(column.name)
    return converted(column.name, kind, source).alias(column.name)


def _filtered(frame: DataFrame, where: str, run_id: str) -> DataFrame:
    spark, view = frame.sparkSession, f"conformal_input_{uuid.uuid4().hex}"
    frame.createTempView(view)
    try:
        return spark.sql(f"SELECT * FROM {view} WHERE (\n{where}\n)", args={"run_id": run_id})
    except (AnalysisException, ParseException) as error:
        raise ConformalError(f"where: {first_line(error)}. Correct the SQL condition.") from None
    finally:
        spark.catalog.dropTempView(view)
