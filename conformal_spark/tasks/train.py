"""Fit the method's missing models on a sample of `inputs.training`."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import joblib
import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from conformal_spark.errors import ConformalError, first_line, listed, require_extra
from conformal_spark.inputs.needs import Needs, underived
from conformal_spark.inputs.row_sample import RowSample
from conformal_spark.models.base import with_nan_gaps
from conformal_spark.models.learners import booster, out_of_fold, scale_targets
from conformal_spark.models.loading import load_model
from conformal_spark.models.registry import MLFLOW_SCHEMES
from conformal_spark.models.scikit import TRAINED_ON, ScikitModel
from conformal_spark.settings.roles import ModelRef
from conformal_spark.spark import columns
from conformal_spark.spark.derive import with_derived
from conformal_spark.spark.files import model_reader, write_file
from conformal_spark.tasks.independence import Independence, Use
from conformal_spark.tasks.job import Job

MIN_ROWS = 50


def train(job: Job, overwrite: bool) -> None:
    spec = job.config.spec
    named = {role: ref for role, ref in spec.roles.items() if isinstance(ref, ModelRef)}
    if not named:
        raise ConformalError(
            f"The config names no model for method {spec.method}. "
            "Write, for example, `prediction: {model: models/point.joblib}`."
        )
    if len({ref.model for ref in named.values()}) < len(named):
        raise ConformalError("Two roles name the same model file. Give each a path of its own.")
    features = {
        role: ref.features or spec.features
        for role, ref in named.items()
        if not ref.model.startswith(MLFLOW_SCHEMES)
        and (overwrite or model_reader(job.spark)(ref.model) is None)
    }
    job.summaries += [
        f"Kept the {role} model {ref.model}, which exists (--overwrite fits files again)."
        for role, ref in named.items()
        if role not in features
    ]
    if not all(features.values()):
        raise ConformalError(
            "`train` needs the models' inputs. Add `features: [...]` to the config."
        )
    if not features:
        return
    fitted, rows = _fit(job, features)
    payloads = {
        role: _serialised(estimator, named[role].model) for role, estimator in fitted.items()
    }
    for role, payload in payloads.items():
        write_file(job.spark, named[role].model, payload)
        job.summaries.append(f"Fitted the {role} model on {rows:,} rows: {named[role].model}")


def _fit(job: Job, features: Mapping[str, Sequence[str]]) -> tuple[dict[str, Any], int]:
    spec, seed = job.config.spec, job.config.train.seed
    numbers, point, point_features = [spec.label], None, features.get("prediction", ())
    if "scale" in features and isinstance(spec.prediction, str):
        numbers.append(spec.prediction)
    elif "scale" in features and "prediction" not in features and spec.prediction:
        existing = load_model(model_reader(job.spark), spec.prediction, spec)  # type: ignore[arg-type]
        assert isinstance(existing, ScikitModel)
        point, point_features = existing.estimator(), existing.features
    own = list(dict.fromkeys(name for names in features.values() for name in names))
    values = list(dict.fromkeys([*own, *point_features]))
    needs = Needs(
        underived(spec, numbers), (), underived(spec, values), spec.derive, spec.key_columns
    )
    frame = with_derived(job.read("training", needs), spec, [*numbers, *values])
    Independence(job).check(["training"])
    strings = {name for name in own if _is_category(frame, name)}
    sample = _sample(job, frame, numbers, values)
    label = sample.pop("__number0").to_numpy()
    if empty := [name for name in own if sample[name].isna().all()]:
        raise ConformalError(
            f"No training row has a value for {listed(empty)}. Fill it, or drop it from `features`."
        )

    one_tail = spec.alphas[0] / spec.finite_ends
    losses: dict[str, dict[str, Any]] = {
        "prediction": {},
        "scale": {"loss": "gamma"},
        "low": {"loss": "quantile", "quantile": one_tail},
        "high": {"loss": "quantile", "quantile": 1 - one_tail},
    }
    fitted: dict[str, Any] = {}
    try:
        for role, names in features.items():
            target = label
            if role == "scale" and len(numbers) > 1:
                target = scale_targets(label - sample["__number1"].to_numpy())
            elif role == "scale":
                point = fitted.get("prediction", point)
                target = scale_targets(
                    label - out_of_fold(point, sample[list(point_features)], label, seed)
                )
            learner = booster([name for name in names if name in strings], seed, **losses[role])
            fitted[role] = learner.fit(sample[list(names)], target)
    except (ValueError, TypeError) as error:
        raise ConformalError(
            f"Cannot fit the {role} model: {first_line(error)}. Check the features' values."
        ) from None
    rows, hashed = frame.count(), underived(spec, [spec.label, *own])
    used = Use(job.selection("training"), rows, RowSample.of(frame, hashed, rows)).to_json()
    for estimator in fitted.values():
        setattr(estimator, TRAINED_ON, used)
    return fitted, len(sample)


def _is_category(frame: DataFrame, name: str) -> bool:
    kind = columns.field(frame, name).dataType
    if not isinstance(kind, T.StringType | T.NumericType | T.BooleanType):
        raise ConformalError(
            f"The feature '{name}' is {kind.simpleString()}. Use numbers, strings or booleans; "
            f"`derive` can convert it, for example with month({name})."
        )
    return isinstance(kind, T.StringType)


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
    joblib.dump(estimator, buffer)
    return buffer.getvalue()
