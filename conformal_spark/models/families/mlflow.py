"""MLflow: a model's folder, its version and its digest, and any flavour through `pyfunc`."""

import hashlib
import io
import json
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from conformal_spark.errors import ConformalError, first_line, require_extra
from conformal_spark.models.families.generic import Family
from conformal_spark.models.files import contents, digest_of

SCHEMES = ("models:/", "runs:/")
# Flavours whose estimators have a family here, with the key that names their one file.
_OWN = {"sklearn": "pickled_model", "lightgbm": "data", "xgboost": "data", "catboost": "data"}
# These change when a model is registered or copied, and do not change what it predicts.
_ABOUT = (
    *("MLmodel", "registered_model_meta", "metadata/", "conda.yaml", "python_env.yaml"),
    *("requirements.txt", "input_example.json", "serving_input_example.json"),
)
_unpacked: list[tempfile.TemporaryDirectory] = []


@contextmanager
def downloaded(uri: str) -> Iterator[tuple[str, Path]]:
    """The URI of the version that this one names now, and a copy of its folder."""
    mlflow = require_extra("mlflow")
    with tempfile.TemporaryDirectory() as folder:
        try:
            resolved = _pinned(uri)
            root = Path(mlflow.artifacts.download_artifacts(resolved, dst_path=folder))
        except (mlflow.exceptions.MlflowException, OSError, ValueError) as error:
            raise ConformalError(
                f"Cannot fetch the model {uri}: {first_line(error)}. "
                "Check the URI and MLFLOW_TRACKING_URI."
            ) from None
        yield resolved, root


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


def _described(folder: Path) -> Any:
    return yaml.safe_load((folder / "MLmodel").read_bytes())


def flavours(folder: Path) -> dict[str, Any]:
    """From the folder's MLmodel file."""
    return dict(_described(folder)["flavors"])


def digests(folder: Path) -> list[str]:
    """Of all that decides its predictions; then, as format 1 had it, of its estimator alone."""
    files, described = contents(folder), _described(folder)
    for name, flavour in described["flavors"].items():
        if name in _OWN:
            own = {path: file for path, file in files.items() if path == flavour[_OWN[name]]}
            code = {path: file for path, file in files.items() if path.startswith("code/")}
            return [digest_of(own | code), digest_of(own)]
    pyfunc = described["flavors"].get("python_function", {})
    settings = [pyfunc.get("config"), pyfunc.get("predict_fn"), described.get("signature")]
    decisive = digest_of(
        {path: file for path, file in files.items() if not path.startswith(_ABOUT)}
    )
    return [hashlib.sha256(json.dumps([decisive, settings]).encode()).hexdigest()]


def needs_loader(folder: Path) -> bool:
    """Otherwise its estimator can go to workers that have no MLflow."""
    return not _OWN.keys() & flavours(folder).keys() or (folder / "code").exists()


def packed(folder: Path) -> bytes:
    """The folder as one file, for `load_packed`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for name, file in contents(folder).items():
            archive.write(file, name)
    return buffer.getvalue()


def load_packed(payload: bytes) -> Any:
    """Through MLflow's own loaders, which import the model's code and honour its settings."""
    mlflow = require_extra("mlflow")
    # A model may read its artifacts for as long as it lives.
    _unpacked.append(tempfile.TemporaryDirectory())
    folder = Path(_unpacked[-1].name)
    zipfile.ZipFile(io.BytesIO(payload)).extractall(folder)
    flavour = next((name for name in flavours(folder) if name in _OWN), "pyfunc")
    return getattr(mlflow, flavour).load_model(str(folder))


def signature_names(folder: Path) -> tuple[str, ...]:
    """The columns that the model was logged with, if any."""
    signature = _described(folder).get("signature") or {}
    inputs = json.loads(signature.get("inputs") or "[]")
    return tuple(str(one["name"]) for one in inputs if "name" in one)


class PyFunc(Family):
    """MLflow holds the features to the signature's types, and converts none that could lose."""

    @property
    def _inputs(self) -> Any:
        return self.estimator.metadata.get_input_schema()

    @property
    def width(self) -> int | None:
        is_matrix = self._inputs and self._inputs.is_tensor_spec() and len(self._inputs) == 1
        return self._inputs.inputs[0].shape[-1] if is_matrix else None

    def prepared(self, features: pd.DataFrame) -> Any:
        features, inputs = super().prepared(features), self._inputs
        if inputs is None:
            return features
        if inputs.is_tensor_spec() and not inputs.has_input_names():
            return features.to_numpy(inputs.inputs[0].type)
        kinds = zip(features.items(), inputs.numpy_types(), strict=False)
        return pd.DataFrame({name: _as_signed(values, kind) for (name, values), kind in kinds})

    def kernel(self) -> None:
        return None


def _as_signed(values: pd.Series, kind: np.dtype) -> pd.Series:
    """A value that an integer or a boolean cannot hold is left for MLflow to refuse."""
    if values.dtype == object:
        return values.replace({np.nan: None})
    if kind.kind not in "fiu" or values.dtype.kind not in "fiu":
        return values
    converted = values.astype(kind, errors="ignore")
    return converted if kind.kind == "f" or (converted == values).all() else values
