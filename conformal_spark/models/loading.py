"""Find a role's model, check that it is the calibrated one, and load it."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from conformal_spark.errors import ConformalError, first_line, refuse_above
from conformal_spark.models.base import Model
from conformal_spark.models.encoders import matching_kinds
from conformal_spark.models.families import mlflow
from conformal_spark.models.features import features_of
from conformal_spark.models.files import MAX_MODEL_BYTES, ModelFiles, contents, digest_of
from conformal_spark.models.formats import family_of
from conformal_spark.models.python_model import PythonModel, opened
from conformal_spark.settings.names import distinct_names
from conformal_spark.settings.roles import STORED, InMemory, ModelRef
from conformal_spark.settings.spec import Spec

# The attribute in which `train` leaves a record of its rows.
TRAINED_ON = "conformal_trained_on_"


class Calibrated(NamedTuple):
    """What a stored calibration knows of its models."""

    hashes: Mapping[str, str]  # by role
    payloads: Mapping[str, bytes] = {}  # by hash, of those that have no file


def load_models(
    files: ModelFiles, spec: Spec, calibrated: Calibrated | None = None
) -> dict[str, Model]:
    """The models among the method's roles, without a scale that has yet to be learned."""
    loaded: dict[object, Model] = {}
    models = {}
    for role, reference in spec.model_roles.items():
        if reference.learn_from and not calibrated:
            continue
        sha256 = calibrated and calibrated.hashes[role]
        in_memory = id(reference.estimator) if isinstance(reference, InMemory) else None
        same = reference.model_dump_json(exclude={"output"}), in_memory, sha256
        if same not in loaded:
            stored = calibrated.payloads.get(sha256) if calibrated and sha256 else None
            loaded[same] = load_model(files, reference, spec, sha256 or None, stored)
        own = loaded[same].reference.but(output=reference.output)
        models[role] = replace(loaded[same], reference=own)
    return models


def load_model(
    files: ModelFiles,
    reference: ModelRef,
    spec: Spec,
    sha256: str | None = None,
    stored: bytes | None = None,
) -> Model:
    """One model, with its features settled. It must have `sha256`, if that is given."""
    if reference.model == STORED:
        payload = _without_file(reference, stored)
        digest = _checked([hashlib.sha256(payload).hexdigest()], sha256, reference)
        return _python_model(payload, digest, reference, spec, bool(sha256))
    with _fetched(files, reference) as (reference, local):
        if local.is_file():
            payload = local.read_bytes()
            digest = _checked([hashlib.sha256(payload).hexdigest()], sha256, reference)
            return _python_model(payload, digest, reference, spec, bool(sha256))
        is_mlflow = (local / "MLmodel").is_file()
        if not is_mlflow and not (local / "metadata").is_dir():
            raise ConformalError(
                f"The folder {reference.model} holds no MLflow or Spark ML model. Name the folder "
                "that has the file MLmodel, or the one that `save` wrote."
            )
        found = mlflow.digests(local) if is_mlflow else [digest_of(contents(local))]
        digest = _checked(found, sha256, reference)
        if not is_mlflow or "spark" in mlflow.flavours(local):
            model = files.spark_model(reference, digest, local)
            features = features_of(reference, model.reference.features, spec, reads_by_name=True)
            return replace(model, reference=reference.but(features=features))
        return _python_model(mlflow.packed(local), digest, reference, spec, bool(sha256), local)


def _without_file(reference: ModelRef, stored: bytes | None) -> bytes:
    if stored is not None:
        return stored
    if not isinstance(reference, InMemory):
        raise ConformalError(
            f"`model: {STORED}` names a model that a saved calibration holds, and there is none "
            "here. To calibrate, name a model's file."
        )
    try:
        return bytes(cloudpickle.dumps(reference.estimator))
    except Exception as error:
        raise ConformalError(
            f"The {type(reference.estimator).__name__} cannot be pickled for the executors: "
            f"{first_line(error)}. Save it to a file, and name that."
        ) from None


@contextmanager
def _fetched(files: ModelFiles, reference: ModelRef) -> Iterator[tuple[ModelRef, Path]]:
    path = reference.model
    if path.startswith(mlflow.SCHEMES):
        with mlflow.downloaded(path) as (version, folder):
            yield reference.but(model=version), _within_limit(folder, path)
        return
    with files.fetched(path) as local:
        if local is None:
            raise ConformalError(
                f"The model file {path} does not exist. Correct the path, or create the model "
                "with `conformal-spark train`."
            )
        yield reference, _within_limit(local, path)


def _within_limit(local: Path, path: str) -> Path:
    parts = [local] if local.is_file() else contents(local).values()
    refuse_above(MAX_MODEL_BYTES, sum(file.stat().st_size for file in parts), path)
    return local


def _checked(digests: list[str], calibrated: str | None, reference: ModelRef) -> str:
    """This comes before loading, which runs the model's code."""
    if calibrated and calibrated not in digests:
        raise ConformalError(
            f"The model {reference.model} (SHA-256 {digests[0][:12]}) is not the one that was "
            f"calibrated ({calibrated[:12]}), so the thresholds do not apply. "
            "Restore that model, or calibrate again."
        )
    return calibrated or digests[0]


def _python_model(
    payload: bytes,
    sha256: str,
    reference: ModelRef,
    spec: Spec,
    is_calibrated: bool,
    folder: Path | None = None,
) -> PythonModel:
    estimator, _ = opened(payload, reference, is_folder=bool(folder))
    if not hasattr(estimator, "predict") or len(getattr(estimator, "classes_", ())):
        kind = type(estimator).__name__
        raise ConformalError(f"{reference.model} holds a {kind}. Give a fitted regressor.")
    family = family_of(estimator, reference)
    recorded = family.names or (mlflow.signature_names(folder) if folder else ())
    # A stored calibration says how the model was fed when the thresholds were made.
    features = reference.features or spec.features
    if not (is_calibrated and features) or hasattr(estimator, "feature_names_in_"):
        features = features_of(reference, recorded, spec, family.reads_by_name)
    reference, takes = reference.but(features=features), {}
    if not is_calibrated:
        gaps = [name for name, values in family.encoded.items() if None in values.tolist()]
        reference = reference.but(null_as_none=reference.null_as_none or gaps)
        takes = {name: matching_kinds(values) for name, values in family.encoded.items()}
    if folder and not mlflow.needs_loader(folder):
        payload = cloudpickle.dumps(estimator)
    trained_on = getattr(estimator, TRAINED_ON, None)
    return PythonModel(reference, sha256, bool(recorded), trained_on, payload, bool(folder), takes)


def resolved(spec: Spec, models: Mapping[str, Model]) -> Spec:
    """The spec with each model as it was loaded, and with the features of a scale to learn."""
    references = {role: model.reference for role, model in models.items()}
    scale = spec.model_roles.get("scale")
    if scale and scale.learn_from and "scale" not in models:
        features = distinct_names([*scale.learn_from, spec.role_columns["prediction"]])
        references["scale"] = scale.but(features=features)
    return spec.with_roles(references)


def stored_payloads(models: Mapping[str, Model]) -> dict[str, bytes]:
    """By hash, the models that have no file."""
    return {
        model.sha256: bytes(model.payload)
        for model in models.values()
        if isinstance(model, PythonModel) and model.reference.model == STORED
    }
