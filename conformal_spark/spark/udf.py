"""The iterator pandas UDF: run the models, then apply the interval rule to the batch."""

import math
import re
from collections.abc import Callable, Iterator, Mapping

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from threadpoolctl import threadpool_limits

from conformal_spark.models.base import whole_again
from conformal_spark.models.python_model import PythonModel, predict_all
from conformal_spark.settings.names import columns_of
from conformal_spark.settings.roles import output_column
from conformal_spark.spark import columns
from conformal_spark.spark.frames import fail, sql_name
from conformal_spark.spark.model_files import for_executors

Arrays = dict[str, NDArray]
_RESULT = "__batch"


def _feature(frame: DataFrame, name: str, kind: str) -> list[Column]:
    """A feature as the model gets it. Integers and booleans come in the two parts of a `Batch`."""
    value, nan = columns.column(frame, name), F.lit(math.nan)
    if kind == "boolean":
        return [F.coalesce(value, F.lit(False)), F.when(value.isNull(), nan).otherwise(0.0)]
    if kind == "bigint":
        whole = F.expr(f"try_cast({sql_name(columns.field(frame, name).name)} AS bigint)")
        other = F.when(whole == value, 0.0).otherwise(F.coalesce(value.cast("double"), nan))
        return [F.coalesce(whole, F.lit(0).cast("bigint")), other]
    if kind == "vector":
        from pyspark.ml.functions import vector_to_array  # pyspark.ml is slow to import.

        return [F.when(value.isNotNull(), vector_to_array(value))]
    if kind == "timestamp":
        # Arrow reads the session's zone when the job runs, which is after it was checked.
        zone = frame.sparkSession.conf.get("spark.sql.session.timeZone")
        changed = fail("The session's time zone has changed since `transform`. Set it back.")
        value = F.when(F.current_timezone() != zone, changed).otherwise(value)
    is_untyped = columns.value_kind(frame, name) == "void"
    return [value.cast(kind) if kind == "double" or is_untyped else value]


def run_in_pandas(
    frame: DataFrame,
    models: Mapping[str, PythonModel],
    numbers: Mapping[str, Column],
    rule: Callable[[Arrays], Arrays] = lambda arrays: {},
    rule_types: Mapping[str, str] | None = None,
    feature_kinds: Mapping[str, str] | None = None,
) -> tuple[DataFrame, dict[str, Column]]:
    """Add each model's output and those of `rule`, which sees the outputs and `numbers`.

    The models get the features as `feature_kinds` says, if not as they are.
    """
    read = columns_of(model.reference.features for model in models.values())
    kinds = {
        name: (feature_kinds or {}).get(name, columns.value_kind(frame, name))
        for name in read
        if name not in map(output_column, models)
    }
    parts = {name: _feature(frame, name, kind) for name, kind in kinds.items()}
    dates = {name for name, kind in kinds.items() if kind == "date"}
    has_others = {name: len(both) == 2 for name, both in parts.items()}
    whole_arrays = {
        n for n in parts if re.fullmatch(r"array<\w*int>", columns.value_kind(frame, n))
    }
    number_names = list(numbers)
    types = {**dict.fromkeys(models, "double"), **(rule_types or {})}
    models = {role: for_executors(frame.sparkSession, one) for role, one in models.items()}

    def batches(inputs: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
        if models:
            import sklearn  # noqa: F401  # Its OpenMP must be loaded before it can be limited.
        # Spark already runs one task per core.
        with threadpool_limits(1), joblib.parallel_config(backend="sequential"):
            for index, batch in enumerate(inputs):
                series = iter(batch if isinstance(batch, tuple) else (batch,))
                features, others = {}, {}
                for name, is_split in has_others.items():
                    values = next(series)
                    features[name] = values.map(whole_again) if name in whole_arrays else values
                    if is_split:
                        others[name] = next(series).to_numpy(np.float64)
                rows = (batch[0] if isinstance(batch, tuple) else batch).index
                outputs = predict_all(models, features, others, dates, probe=index == 0)
                given = (values.to_numpy(np.float64) for values in series)
                with np.errstate(all="ignore"):
                    ruled = rule(outputs | dict(zip(number_names, given, strict=True)))
                yield pd.DataFrame(outputs | ruled, rows, copy=False)

    schema = ", ".join(f"{name} {kind}" for name, kind in types.items())
    # Marked non-deterministic only so that the optimiser never copies the call.
    udf = F.pandas_udf(batches, schema).asNondeterministic()  # type: ignore[call-overload]
    arguments = [*(part for both in parts.values() for part in both), *numbers.values()]
    results = {name: F.col(f"{_RESULT}.{name}") for name in types}
    # Fed straight from a columnar scan, Spark 4.3's UDF runner is far slower. A filter parts them.
    by_row = frame.where("spark_partition_id() >= 0")
    return by_row.withColumn(_RESULT, udf(*arguments)), results
