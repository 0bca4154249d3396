"""A fitted Spark ML model, which runs in the JVM."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pyspark.ml.util import DefaultParamsReader
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from conformal_spark.errors import ConformalError, first_line, require_extra
from conformal_spark.models.base import Model
from conformal_spark.settings.roles import ModelRef
from conformal_spark.spark import columns
from conformal_spark.spark.expressions import plan_of
from conformal_spark.spark.failures import SPARK_ERRORS
from conformal_spark.spark.files import local_path
from conformal_spark.spark.session import ml_handle

_ROW = "__row"


@dataclass(frozen=True)
class SparkModel(Model):
    transformer: Any = field(repr=False)

    def with_output(self, frame: DataFrame, name: str, kinds: Mapping[str, str]) -> DataFrame:
        """Add its prediction. It sees only its features, so its other columns clash with none."""
        features = [
            _as_calibrated(frame, one, kinds[one]).alias(one) for one in self.reference.features
        ]
        output = str(self.reference.output or _stages(self.transformer)[-1].getPredictionCol())
        try:
            self._refuse_other_rows(frame.select(*features))
            result = self.transformer.transform(frame.select(F.struct("*").alias(_ROW), *features))
            value = columns.number(result, output).alias(name)
            return result.select(f"{_ROW}.*", value)
        except SPARK_ERRORS as error:
            raise ConformalError(
                f"The model {self.reference.model} failed: {first_line(error)}. Check its "
                "`features`, and their types."
            ) from None

    def _refuse_other_rows(self, features: DataFrame) -> None:
        empty = features.sparkSession.createDataFrame([], features.schema)
        plan = plan_of(self.transformer.transform(empty)).split("== Analyzed")[1]
        steps = plan.split("== Optimized")[0]
        if found := re.search(r"(?m)^\W*(Filter|Aggregate|Window|Generate|Join|Distinct)\b", steps):
            raise ConformalError(
                f"The model {self.reference.model} drops, adds or combines rows ({found[1]}). Set "
                "its stages' `handleInvalid` to keep, and compute each row on its own."
            )


def _as_calibrated(frame: DataFrame, name: str, kind: str) -> Column:
    """An indexer or a hasher tells 7 from 7.0."""
    actual, value = columns.value_kind(frame, name), columns.column(frame, name)
    if (kind, actual) == ("bigint", "double"):
        complaint = (
            f"The feature '{name}' has a fraction, but was whole in the calibration. Round it, or "
            "calibrate again with it as a double."
        )
        return columns.exactly(frame, name, kind, complaint)
    return value if actual == kind else value.cast(kind)


def load_spark_model(
    spark: SparkSession, reference: ModelRef, sha256: str, folder: Path
) -> SparkModel:
    """Its `features` are those that its stages name, if the reference has none."""
    path = reference.model
    try:
        if (folder / "MLmodel").is_file():
            transformer = require_extra("mlflow").spark.load_model(str(folder))
        else:
            place = local.resolve().as_uri() if (local := local_path(path)) else path
            transformer = DefaultParamsReader.loadParamsInstance(place, ml_handle(spark))
    except Exception as error:
        raise ConformalError(
            f"Cannot load the Spark ML model {path}: {first_line(error)}. Put it where the "
            "executors can read it, and use a Spark at least as new as the one that saved it."
        ) from None
    stages = _stages(transformer)
    if not hasattr(stages[-1], "getPredictionCol") or hasattr(stages[-1], "getRawPredictionCol"):
        raise ConformalError(f"{path} ends in a {type(stages[-1]).__name__}. Give a regressor.")
    if not all(hasattr(stage, "transform") for stage in stages):
        raise ConformalError(f"{path} is not fitted. Save what its `fit` returns.")
    features = reference.features or tuple(dict.fromkeys(_inputs(stages)))
    return SparkModel(reference.but(features=features), sha256, True, None, transformer)


def _stages(transformer: Any) -> list[Any]:
    transformer = getattr(transformer, "bestModel", transformer)
    inner = getattr(transformer, "stages", None)
    if not isinstance(inner, list):
        return [transformer]
    return [stage for one in inner for stage in _stages(one)]


def _inputs(stages: list[Any]) -> Iterator[str]:
    made: set[str] = set()
    for stage in stages:
        is_formula = type(stage).__name__.startswith("RFormula")
        reads = ("inputCol", "inputCols", "offsetCol", *["featuresCol"] * (not is_formula))
        yield from (name for name in _named(stage, reads) if name not in made)
        made.update(_named(stage, ("outputCol", "outputCols", "featuresCol", "predictionCol")))


def _named(stage: Any, settings: tuple[str, ...]) -> Iterator[str]:
    for setting in settings:
        if stage.hasParam(setting) and stage.isDefined(setting):
            value = stage.getOrDefault(setting)
            yield from [value] if isinstance(value, str) else value
