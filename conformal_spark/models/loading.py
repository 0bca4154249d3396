"""Load models from joblib files, skops files and MLflow."""

import importlib
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from pyspark.sql import SparkSession

from conformal_spark.errors import ConformalError, first_line, listed
from conformal_spark.models.model import Model
from conformal_spark.settings.spec import ModelRef, Spec, folded
from conformal_spark.spark.files import read_file

MAX_MODEL_BYTES = 2**30
MLFLOW_SCHEMES = ("models:/", "runs:/")
# The attribute in which `train` leaves a record of its rows.
TRAINED_ON = "conformal_trained_on_"


def load_models(
    spark: SparkSession, spec: Spec, calibrated: Mapping[str, str] | None = None
) -> dict[str, Model]:
    """The models among the method's roles. `calibrated` has the SHA-256 that each must have."""
    return {
        role: load_model(spark, source, spec, calibrated[role] if calibrated else None)
        for role, source in spec.roles.items()
        if isinstance(source, ModelRef)
    }


def model_exists(spark: SparkSession, reference: ModelRef) -> bool:
    path = reference.model
    return path.startswith(MLFLOW_SCHEMES) or _read(spark, path) is not None


def load_model(
    spark: SparkSession, reference: ModelRef, spec: Spec, sha256: str | None = None
) -> Model:
    path = reference.model
    if path.startswith(MLFLOW_SCHEMES):
        model = _from_mlflow(path)
    elif (payload := _read(spark, path)) is not None:
        model = Model(path, payload, is_skops=path.lower().endswith(".skops"))
    else:
        raise ConformalError(
            f"The model file {path} does not exist. Correct the path, or create the model "
            "with `conformal-spark train`."
        )
    # Before loading, which runs the file's code.
    if sha256 and model.sha256 != sha256:
        raise ConformalError(
            f"The model {model.source} (SHA-256 {model.sha256[:12]}) is not the one that was "
            f"calibrated ({sha256[:12]}), so the thresholds do not apply. "
            "Restore that model, or calibrate again."
        )
    if model.is_skops:
        require_extra("skops")
    model = replace(model, trusted=(*model.trusted, *reference.trusted))
    try:
        estimator = model.estimator()
    except Exception as error:
        remedy = (
            "List the types that you trust under the model's `trusted`."
            if "Untrusted" in type(error).__name__
            else "Save it with joblib.dump, under the library versions that are installed here."
        )
        raise ConformalError(
            f"Cannot load the model {path}: {first_line(error)}. {remedy}"
        ) from None
    if not hasattr(estimator, "predict") or hasattr(estimator, "classes_"):
        raise ConformalError(f"{path} holds a {type(estimator).__name__}. Give a fitted regressor.")
    fitted_on = tuple(map(str, getattr(estimator, "feature_names_in_", ())))
    booster_names = _booster_names(estimator)
    features = _features(reference, fitted_on, spec, booster_names)
    # A stored calibration lists the features in the order that its thresholds were made with.
    if booster_names and not (fitted_on or sha256):
        features = _in_order(features, booster_names, path)
    return replace(
        model,
        features=features,
        by_name=bool(fitted_on or booster_names),
        trained_on=getattr(estimator, TRAINED_ON, None),
    )


def _read(spark: SparkSession, path: str) -> bytes | None:
    return read_file(path, MAX_MODEL_BYTES, spark)


def _booster_names(estimator: Any) -> tuple[str, ...]:
    """The features of a booster, which records their names but reads them by position."""
    for attribute in ("feature_name", "feature_name_", "feature_names", "feature_names_"):
        names = getattr(estimator, attribute, None)
        names = tuple(map(str, (names() if callable(names) else names) or ()))
        # Fitted on an array, it numbers them.
        if any(name not in (str(at), f"Column_{at}") for at, name in enumerate(names)):
            return names
    return ()


def _in_order(features: tuple[str, ...], order: tuple[str, ...], path: str) -> tuple[str, ...]:
    def plain(name: str) -> str:
        return folded(name).replace(" ", "_")  # as LightGBM stores it

    if sorted(map(plain, features)) != sorted(map(plain, order)):
        raise ConformalError(
            f"The model {path} was fitted on {listed(order)}, not on {listed(features)}. "
            "Correct its `features`, or leave them out."
        )
    by_name = {plain(name): name for name in features}
    return tuple(by_name[plain(name)] for name in order)


def _features(
    reference: ModelRef, fitted_on: tuple[str, ...], spec: Spec, booster_names: tuple[str, ...]
) -> tuple[str, ...]:
    path, named = reference.model, reference.features
    if fitted_on and named:
        _in_order(named, fitted_on, path)
    features = fitted_on or named or spec.features or booster_names
    if not features:
        raise ConformalError(f"The model {path} does not name its features. List its `features`.")
    if folded(spec.label) in map(folded, features):
        raise ConformalError(
            f"The model {path} reads the label '{spec.label}', which is unknown at prediction "
            "time. Fit it again without that column."
        )
    return features


def require_extra(extra: str) -> None:
    try:
        importlib.import_module(extra)
    except ImportError:
        raise ConformalError(
            f"This model needs {extra}. Install conformal-spark with its [{extra}] extra."
        ) from None


def _from_mlflow(uri: str) -> Model:
    require_extra("mlflow")
    import mlflow

    try:
        resolved = _pinned(uri)
        with tempfile.TemporaryDirectory() as folder:
            root = Path(mlflow.artifacts.download_artifacts(resolved, dst_path=folder))
            flavor = yaml.safe_load((root / "MLmodel").read_bytes())["flavors"]["sklearn"]
            payload = (root / flavor["pickled_model"]).read_bytes()
    except (mlflow.exceptions.MlflowException, OSError, KeyError, ValueError) as error:
        raise ConformalError(
            f"Cannot fetch the scikit-learn model {uri}: {first_line(error)}. "
            "Check the URI and MLFLOW_TRACKING_URI."
        ) from None
    is_skops = flavor.get("serialization_format") == "skops"
    return Model(resolved, payload, (), is_skops, tuple(flavor.get("skops_trusted_types") or ()))


def _pinned(uri: str) -> str:
    """An alias, a stage or `latest` becomes the version that it names now."""
    import mlflow

    if not uri.startswith("models:/"):
        return uri
    name, _, version = uri.removeprefix("models:/").partition("/")
    if "@" in name:
        name, alias = name.rsplit("@", 1)
        version = mlflow.MlflowClient().get_model_version_by_alias(name, alias).version
    elif version and not version.isdigit():
        stages = None if version.lower() == "latest" else [version]
        newest = mlflow.MlflowClient().get_latest_versions(name, stages)
        version = str(max(int(found.version) for found in newest))
    return f"models:/{name}/{version}" if version else uri
