"""The calibration that the Python API hands out."""

import os
from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from conformal_spark.audit import auditing
from conformal_spark.errors import ConformalError, executor_errors
from conformal_spark.models.loading import load_models
from conformal_spark.settings.job import output_at
from conformal_spark.settings.spec import Spec
from conformal_spark.spark.model_files import SparkModelFiles
from conformal_spark.tasks.saving import load_fitted, save_fitted
from conformal_spark.thresholds.fitted import Fitted

Place = str | os.PathLike[str] | Mapping[str, Any]


class Calibration:
    """A spec and its thresholds. `calibrate` and `load` make one."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def __repr__(self) -> str:
        return f"<Calibration {self.id} of {self.spec.label!r}>"

    @property
    def spec(self) -> Spec:
        """The settings, with each model's version and features as they were resolved."""
        return self._fitted.spec

    @property
    def id(self) -> str:
        """A hash of the settings, models and thresholds: the tables' `calibration_id`."""
        return self._fitted.id

    @property
    def thresholds(self) -> DataFrame:
        """One row per grouping, group, alpha and side."""
        return self._fitted.thresholds

    def transform(self, frame: DataFrame) -> DataFrame:
        """Every row once, with its intervals. Lazy; unusable rows are marked `invalid_input`."""
        return self._fitted.transform(_on_spark(frame))

    def evaluate(self, frame: DataFrame, tolerance: float | None = None) -> DataFrame:
        """The coverage table of labelled rows that played no part in training or calibration.

        `tolerance` is the shortfall that a segment may have without being `under`.
        """
        return auditing.evaluate(self._fitted, _on_spark(frame), tolerance)

    def discover(self, frame: DataFrame, tolerance: float | None = None) -> DataFrame:
        """Under-covered slices of the spec's `discover` columns: measured, not guaranteed."""
        with executor_errors():
            issued = auditing.issue_for_audit(self._fitted, _on_spark(frame))
            issued = issued.localCheckpoint(eager=False)
        return auditing.discoveries_of(self._fitted, issued, tolerance)

    def save(self, output: Place, run_id: str | None = None) -> str:
        """Store it as the job's `calibrate` does, and return the run id (default: the UTC time).

        `output` is a folder, or a config's `output` such as `{"database": "analytics"}`.
        """
        return save_fitted(self._fitted, output_at(output), run_id)


def calibrate(frame: DataFrame, spec: Spec) -> Calibration:
    """Compute exact thresholds, now, from labelled rows that the model was not fitted on."""
    models = load_models(SparkModelFiles(_on_spark(frame).sparkSession), spec)
    return Calibration(Fitted.fit(frame, spec, models))


def load(spark: SparkSession, output: Place, run_id: str | None = None) -> Calibration:
    """The calibration that the job or `save` stored under `run_id`; by default the newest."""
    return Calibration(load_fitted(spark, output_at(output), run_id))


def _on_spark(frame: Any) -> DataFrame:
    # On PySpark 3.5, Connect's DataFrame is no subclass of the classic one.
    if not hasattr(type(frame), "sparkSession"):
        kind = f"{type(frame).__module__.partition('.')[0]} {type(frame).__name__}"
        raise ConformalError(
            f"This needs a Spark DataFrame, not a {kind}. Convert it with "
            "`spark.createDataFrame(frame)`. To score without Spark, use `Predictor`."
        )
    return frame
