"""From a model's bytes to its estimator, and to the family that runs it."""

import io
import warnings
import zipfile
from typing import Any

import joblib

from conformal_spark.errors import require_extra
from conformal_spark.models.base import Unsuitable
from conformal_spark.models.families import catboost, lightgbm, mlflow, xgboost
from conformal_spark.models.families.generic import Family, library_of
from conformal_spark.models.trees import plain
from conformal_spark.settings.roles import ModelRef

# Whoever names such a file expects data, so it is never unpickled.
DATA_ENDINGS = (".txt", ".json", ".ubj", ".cbm", ".skops")
# By how the file begins; the first match counts.
_LOADERS = {
    plain.BEGINNING: plain.PlainTrees.from_bytes,
    b"tree": lightgbm.load_file,
    b"{": xgboost.load_file,
    b"CBM1": catboost.load_file,
}
_FAMILIES = {
    "lightgbm": lightgbm.LightGbm,
    "xgboost": xgboost.XgBoost,
    "catboost": catboost.CatBoost,
    "mlflow": mlflow.PyFunc,
}


def load_estimator(payload: bytes, reference: ModelRef, is_folder: bool) -> Any:
    """This may run the payload's code. `is_folder` says that it came from an MLflow folder."""
    is_zip = payload.startswith(b"PK") and zipfile.is_zipfile(io.BytesIO(payload))
    if is_zip and is_folder:
        return mlflow.load_packed(payload)
    if is_zip:
        require_extra("skops")
        import skops.io

        return skops.io.loads(
            payload, trusted=[*reference.trusted, "conformal_spark.models.band.Band"]
        )
    for beginning, load in _LOADERS.items():
        if payload.startswith(beginning):
            return load(payload)
    if reference.model.lower().endswith(DATA_ENDINGS) and not is_folder:
        raise Unsuitable(
            "is no file of LightGBM, XGBoost, CatBoost or skops. Save it with the library's "
            "`save_model`, or give a joblib file another ending."
        )
    return joblib.load(io.BytesIO(payload))


def other_versions(caught: list[warnings.WarningMessage]) -> str:
    """A sentence for error messages, if scikit-learn warned of a pickle from another version."""
    for warning in caught:
        if saved := getattr(warning.message, "original_sklearn_version", None):
            here = warning.message.current_sklearn_version  # type: ignore[union-attr]
            return f" It was saved under scikit-learn {saved}, and this is {here}: use one version."
    return ""


def family_of(estimator: Any, reference: ModelRef) -> Family:
    """A search, or a Pipeline of one step, is run as the booster that it holds."""
    inner = estimator
    while library_of(inner) == "sklearn":
        if hasattr(inner, "best_estimator_"):
            inner = inner.best_estimator_
        elif len(getattr(inner, "steps", ())) == 1:
            inner = inner[0]
        else:
            break
    family = _FAMILIES.get(library_of(inner))
    return family(inner, reference) if family else Family(estimator, reference)
