"""Exact per-group conformal prediction intervals on Spark."""

import importlib
from typing import TYPE_CHECKING, Any

from conformal_spark.errors import ConformalError, GateFailed
from conformal_spark.version import VERSION as __version__

if TYPE_CHECKING:
    from conformal_spark.api import run
    from conformal_spark.calibration import Calibration, calibrate, load
    from conformal_spark.predictor import Predictor
    from conformal_spark.settings.spec import Spec

__all__ = [
    "Calibration",
    "ConformalError",
    "GateFailed",
    "Predictor",
    "Spec",
    "__version__",
    "calibrate",
    "load",
    "run",
]
# Imported on first use, so that a service needs no PySpark.
_HOMES = {
    "Calibration": "calibration",
    "Predictor": "predictor",
    "Spec": "settings.spec",
    "calibrate": "calibration",
    "load": "calibration",
    "run": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
