"""Calibration as a pyspark.ml Pipeline stage."""

import json
import traceback
from collections.abc import Iterator
from typing import Any

from pyspark.ml import Estimator, Model, Pipeline
from pyspark.ml.param import Param, Params
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
)
from pyspark.sql import DataFrame

from conformal_spark.calibration import Calibration, calibrate, load
from conformal_spark.errors import ConformalError
from conformal_spark.models.loading import Calibrated, load_models
from conformal_spark.settings.spec import Spec
from conformal_spark.spark.model_files import SparkModelFiles
from conformal_spark.spark.session import ml_handle
from conformal_spark.store.tables import FORMAT_VERSION, refuse_later_format
from conformal_spark.thresholds.fitted import Fitted


class ConformalEstimator(Estimator, DefaultParamsReadable, DefaultParamsWritable):
    """Calibrates on the rows that it is fitted on, so put it after an already fitted regressor.

    A regressor that is fitted in the same `Pipeline.fit` has seen those rows, and is refused.
    """

    settings: Param[str] = Param(Params._dummy(), "settings", "the Spec, as JSON")

    def __init__(self, spec: Spec | None = None) -> None:
        super().__init__()
        self._spec = spec  # which may hold an estimator that JSON cannot
        self._set(settings=spec and spec.model_dump_json())

    def _fit(self, dataset: DataFrame) -> "ConformalModel":
        if learner := next(filter(_learns_from_labels, _stages_fitted_before(self)), None):
            raise ConformalError(
                f"{type(learner).__name__} is fitted on the calibration rows, which voids the "
                "guarantee. Fit it first, on other rows, and put the fitted model in the Pipeline."
            )
        settings = self.getOrDefault(self.settings)
        is_unchanged = self._spec and self._spec.model_dump_json() == settings
        spec = self._spec if self._spec and is_unchanged else Spec(**json.loads(settings))
        return ConformalModel(calibrate(dataset, spec))


def _stages_fitted_before(stage: Estimator) -> Iterator[Any]:
    """Spark tells a stage nothing of its Pipeline, so ask the calls that are fitting it."""
    inner: Any = stage
    for frame, _ in traceback.walk_stack(None):
        caller = frame.f_locals.get("self")
        if isinstance(caller, Pipeline) and inner in (stages := caller.getStages()):
            yield from stages[: stages.index(inner)]
            inner = caller


def _learns_from_labels(stage: Any) -> bool:
    if isinstance(stage, Pipeline):
        return any(map(_learns_from_labels, stage.getStages()))
    return isinstance(stage, Estimator) and any(map(stage.hasParam, ("labelCol", "estimator")))


class ConformalModel(Model, DefaultParamsReadable, DefaultParamsWritable):
    """Adds intervals. It saves its `calibration` as an output folder, in `calibration/`."""

    def __init__(self, calibration: Calibration) -> None:
        super().__init__()
        self.calibration = calibration

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self.calibration.transform(dataset)

    def write(self) -> "_Writer":
        return _Writer(self)

    @classmethod
    def read(cls) -> "_Reader":
        return _Reader(cls)


class _Writer(DefaultParamsWriter):
    instance: Any

    def saveImpl(self, path: str) -> None:
        self.instance.calibration.save(f"{path}/calibration")
        facts = {"format_version": FORMAT_VERSION}
        self.saveMetadata(self.instance, path, ml_handle(self.sparkSession), facts)


class _Reader(DefaultParamsReader):
    def load(self, path: str) -> ConformalModel:
        spark, facts = self.sparkSession, self.loadMetadata(path, ml_handle(self.sparkSession))
        refuse_later_format(path, version := facts.get("format_version", 1))
        if version > 1:
            return ConformalModel(load(spark, f"{path}/calibration"))
        # Format 1 kept the record in the metadata.
        spec = Spec(**facts["spec"])
        models = load_models(SparkModelFiles(spark), spec, Calibrated(facts["model_hashes"]))
        table = spark.read.parquet(f"{path}/thresholds").localCheckpoint()
        return ConformalModel(Calibration(Fitted.restored(spec, facts, table, models)))
