"""The Python entry point."""

from pyspark.sql import DataFrame

from conformal_spark.calibration import Calibration
from conformal_spark.models.loading import load_models
from conformal_spark.settings.spec import Spec
from conformal_spark.spark.files import model_reader


def calibrate(frame: DataFrame, spec: Spec) -> Calibration:
    """Compute exact thresholds, now, from labelled rows that the model was not fitted on."""
    return Calibration.fit(frame, spec, load_models(model_reader(frame.sparkSession), spec))
