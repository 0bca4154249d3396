"""Fetch a scikit-learn model from MLflow."""

import tempfile
from pathlib import Path

import yaml

from conformal_spark.errors import ConformalError, first_line, require_extra
from conformal_spark.models.scikit import ScikitModel

MLFLOW_SCHEMES = ("models:/", "runs:/")


def from_mlflow(uri: str) -> ScikitModel:
    """The model's file, not yet loaded, under its resolved version."""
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
    trusted = tuple(flavor.get("skops_trusted_types") or ())
    return ScikitModel(resolved, payload, (), is_skops, trusted)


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
