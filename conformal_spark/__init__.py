"""Exact per-group conformal prediction intervals on Spark."""

from conformal_spark.api import calibrate
from conformal_spark.calibration import Calibration
from conformal_spark.errors import ConformalError
from conformal_spark.settings.spec import Spec
from conformal_spark.version import VERSION as __version__

__all__ = ["Calibration", "ConformalError", "Spec", "__version__", "calibrate"]
