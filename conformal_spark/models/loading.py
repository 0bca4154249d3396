"""Find a role's model, check that it is the calibrated one, and load it."""

from collections.abc import Mapping

from conformal_spark.errors import ConformalError
from conformal_spark.models.base import Model, Reader
from conformal_spark.models.registry import MLFLOW_SCHEMES, from_mlflow
from conformal_spark.models.scikit import ScikitModel
from conformal_spark.settings.roles import ModelRef
from conformal_spark.settings.spec import Spec

MAX_MODEL_BYTES = 2**30


def load_models(
    read: Reader, spec: Spec, calibrated: Mapping[str, str] | None = None
) -> dict[str, Model]:
    """The models among the method's roles. `calibrated` has the SHA-256 that each must have."""
    return {
        role: load_model(read, source, spec, calibrated[role] if calibrated else None)
        for role, source in spec.roles.items()
        if isinstance(source, ModelRef)
    }


def load_model(read: Reader, reference: ModelRef, spec: Spec, sha256: str | None = None) -> Model:
    """One model, with its features settled."""
    model = _fetch(read, reference.model)
    # Before loading, which runs the file's code.
    if sha256 and model.sha256 != sha256:
        raise ConformalError(
            f"The model {model.source} (SHA-256 {model.sha256[:12]}) is not the one that was "
            f"calibrated ({sha256[:12]}), so the thresholds do not apply. "
            "Restore that model, or calibrate again."
        )
    return model.opened(reference, spec, is_calibrated=bool(sha256))


def _fetch(read: Reader, path: str) -> ScikitModel:
    if path.startswith(MLFLOW_SCHEMES):
        return from_mlflow(path)
    if (payload := read(path)) is None:
        raise ConformalError(
            f"The model file {path} does not exist. Correct the path, or create the model "
            "with `conformal-spark train`."
        )
    return ScikitModel(path, payload, is_skops=path.lower().endswith(".skops"))


def resolved(spec: Spec, models: Mapping[str, Model]) -> Spec:
    """The spec with each model as it was loaded: its exact version, and its features in order."""
    references = {
        role: ModelRef(model=model.source, features=model.features, trusted=model.trusted)
        for role, model in models.items()
    }
    return spec.replace(**references)
