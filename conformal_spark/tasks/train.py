"""Fit the method's missing models on a sample of `inputs.training`."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import joblib
import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.errors import ConformalError, first_line, listed, require_extra
from conformal_spark.inputs.needs import Needs, underived
from conformal_spark.inputs.row_sample import RowSample
from conformal_spark.models.base import with_nan_gaps
from conformal_spark.models.families.mlflow import SCHEMES
from conformal_spark.models.formats import DATA_ENDINGS
from conformal_spark.models.learners import Learner, out_of_fold
from conformal_spark.models.loading import TRAINED_ON, load_model
from conformal_spark.models.python_model import PythonModel
from conformal_spark.settings.roles import STORED, ModelRef
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.derive import with_derived
from conformal_spark.spark.files import write_file
from conformal_spark.spark.model_files import SparkModelFiles
from conformal_spark.tasks.independence import Independence, Use
from conformal_spark.tasks.job import Job

MIN_ROWS = 50


def train(job: Job, overwrite: bool) -> None:
    spec, files = job.config.spec, SparkModelFiles(job.spark)
    named = {role: ref for role, ref in spec.model_roles.items() if ref.model != STORED}
    if not named:
        raise ConformalError(
            f"The config names no model for method {spec.method}. "
            "Write, for example, `prediction: {model: models/point.joblib}`."
        )
    missing: dict[str, list[str]] = {}
    for role, ref in named.items():
        if ref.model.startswith(SCHEMES) or (not overwrite and _exists(files, ref.model)):
            job.summaries.append(
                f"Kept the {role} model {ref.model}, which exists (--overwrite fits files again)."
            )
        else:
            missing.setdefault(ref.model, []).append(role)
    if not missing:
        return
    for path, roles in missing.items():
        roles.sort(key=lambda role: str(named[role].output).zfill(2))
        _check_file(path, [named[role] for role in roles], spec)
    fitted, rows = _fit(job, missing)
    payloads = {path: _serialised(estimator, path) for path, estimator in fitted.items()}
    for path, payload in payloads.items():
        write_file(job.spark, path, payload)
        job.summaries.append(
            f"Fitted the {' and '.join(missing[path])} model on {rows:,} rows: {path}"
        )


def _exists(files: SparkModelFiles, path: str) -> bool:
    with files.fetched(path) as local:
        return local is not None


def _check_file(path: str, references: Sequence[ModelRef], spec: Spec) -> None:
    if not all(reference.features or spec.features for reference in references):
        raise ConformalError(
            "`train` needs the models' inputs. Add `features: [...]` to the config."
        )
    if path.lower().endswith(DATA_ENDINGS) and not path.lower().endswith(".skops"):
        raise ConformalError(f"`train` cannot write {path}. Name a .joblib or .skops file.")
    outputs = [reference.output or 0 for reference in references]
    is_one_model = len({reference.features for reference in references}) == 1
    if (
        outputs != [*range(len(outputs))]
        or not is_one_model
        or (outputs[1:] and spec.method != "cqr")
    ):
        raise ConformalError(
            f"`train` cannot fill the roles of {path} with one model. Give each a file of its own "
            "or, for CQR, the same features and the outputs 0, 1 and so on."
        )


def _fit(job: Job, roles_of: Mapping[str, Sequence[str]]) -> tuple[dict[str, Any], int]:
    """An estimator for each path, and the number of rows that they saw."""
    spec, seed = job.config.spec, job.config.train.seed
    features = {
        role: spec.model_roles[role].features or spec.features
        for roles in roles_of.values()
        for role in roles
    }
    numbers, point, point_features = [spec.label], None, features.get("prediction", ())
    if "scale" in features and isinstance(spec.prediction, str):
        numbers.append(spec.prediction)
    elif "scale" in features and "prediction" not in features:
        point, point_features = _existing_point(job, spec)
    own = list(dict.fromkeys(name for names in features.values() for name in names))
    values = list(dict.fromkeys([*own, *point_features]))
    needs = Needs(
        underived(spec, numbers), (), underived(spec, values), spec.derive, spec.key_columns
    )
    frame = with_derived(job.read("training", needs), spec.replace(bins={}), [*numbers, *values])
    Independence(job).check(["training"])
    strings = {name for name in own if columns.is_category(frame, name)}
    sample = _sample(job, frame, numbers, values)
    label = sample.pop("__number0").to_numpy()
    if empty := [name for name in own if sample[name].isna().all()]:
        raise ConformalError(
            f"No training row has a value for {listed(empty)}. Fill it, or drop it from `features`."
        )

    @cache
    def learner(names: tuple[str, ...]) -> Learner:
        return Learner(sample[list(names)], [name for name in names if name in strings], seed)

    @cache
    def band(names: tuple[str, ...]) -> Callable[[Sequence[float]], Any]:
        return learner(names).band(label, spec.alphas[0] / spec.finite_ends)

    fitted: dict[str, Any] = {}
    try:
        for path, roles in roles_of.items():
            names = features[roles[0]]
            if roles[0] == "prediction":
                fitted[path] = point = learner(names).point(label, spec.alphas[0])
            elif roles[0] != "scale":
                fitted[path] = band(names)([_quantile(spec, role) for role in roles])
            elif len(numbers) > 1:
                fitted[path] = learner(names).scale(label - sample["__number1"].to_numpy())
            else:
                predicted = out_of_fold(point, sample[list(point_features)], label, seed)
                fitted[path] = learner(names).scale(label - predicted)
    except (ValueError, TypeError) as error:
        raise ConformalError(
            f"Cannot fit the {roles[0]} model: {first_line(error)}. Check the features' values."
        ) from None
    rows, hashed = frame.count(), underived(spec, [spec.label, *own])
    used = Use(job.selection("training"), rows, RowSample.of(frame, hashed, rows)).to_json()
    for estimator in fitted.values():
        setattr(estimator, TRAINED_ON, used)
    return fitted, len(sample)


def _existing_point(job: Job, spec: Spec) -> tuple[Any, tuple[str, ...]]:
    """The scale needs its errors on new rows, so copies of it are fitted on folds."""
    model = load_model(SparkModelFiles(job.spark), spec.model_roles["prediction"], spec)
    estimator = model.estimator() if isinstance(model, PythonModel) else None
    if not hasattr(estimator, "get_params"):
        raise ConformalError(
            f"`train` cannot fit copies of {model.reference.model} to find its errors. "
            "Use `scale: {learn_from: [...]}`, which needs no training."
        )
    return estimator, model.reference.features


def _quantile(spec: Spec, role: str) -> float:
    """A role that serves several alphas takes the first."""
    level = next(at for at, roles in enumerate(spec.level_roles) if role in roles.values())
    tail = spec.alphas[level] / spec.finite_ends
    return tail if role.startswith("low") else 1 - tail


def _feature(frame: DataFrame, name: str) -> Column:
    is_fraction = columns.value_kind(frame, name) == "double"
    return columns.number(frame, name) if is_fraction else columns.column(frame, name)


def _sample(
    job: Job, frame: DataFrame, numbers: Sequence[str], values: Sequence[str]
) -> pd.DataFrame:
    most, seed = job.config.train.max_rows, job.config.train.seed
    rows = frame.select(
        *(columns.number(frame, name).alias(f"__number{i}") for i, name in enumerate(numbers)),
        *(_feature(frame, name).alias(name) for name in values),
    )
    for index in range(len(numbers)):
        rows = rows.where(F.abs(F.col(f"__number{index}")) < np.inf)
    if (count := rows.count()) < MIN_ROWS:
        raise ConformalError(
            f"The training input has {count} rows with a usable label; `train` needs {MIN_ROWS}. "
            "Check its path or table, and `where`."
        )
    # Spark's sample has a random size, so draw a little too much and trim.
    drawn: Any = rows.sample(
        fraction=min(1.0, (most + 6 * most**0.5) / count), seed=seed
    ).toPandas()
    return drawn.sample(min(most, len(drawn)), random_state=seed).apply(with_nan_gaps)


def _serialised(estimator: Any, path: str) -> bytes:
    if path.lower().endswith(".skops"):
        require_extra("skops")
        import skops.io

        return bytes(skops.io.dumps(estimator))
    buffer = io.BytesIO()
    joblib.dump(estimator, buffer, compress=3)
    return buffer.getvalue()
