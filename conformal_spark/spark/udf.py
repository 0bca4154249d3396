"""The iterator pandas UDF: run the models, then apply the interval rule to the batch."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from threadpoolctl import threadpool_limits

from conformal_spark.models.model import Model
from conformal_spark.spark import columns
from conformal_spark.spark.frames import sql_name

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
    is_untyped = columns.value_kind(frame, name) == "void"
    return [value.cast(kind) if kind == "double" or is_untyped else value]


def with_nan_gaps(values: pd.Series) -> pd.Series:
    """scikit-learn's imputers know NaN as missing, but not None."""
    if values.dtype != object or not values.hasnans:
        return values
    return pd.Series(np.where(values.isna(), np.nan, values), index=values.index, dtype=object)


def _whole_again(numbers: NDArray | None) -> NDArray | None:
    """One null in any array of a batch changes the type of all of its integers."""
    if numbers is None:
        return None
    return numbers.astype(np.float64 if pd.isna(numbers).any() else np.int64)


def run_in_pandas(
    frame: DataFrame,
    models: Mapping[str, Model],
    numbers: Mapping[str, Column],
    rule: Callable[[Arrays], Arrays] = lambda arrays: {},
    rule_fields: Sequence[T.StructField] = (),
    feature_kinds: Mapping[str, str] | None = None,
) -> tuple[DataFrame, dict[str, Column]]:
    """Add each model's output and those of `rule`, which sees the outputs and `numbers`.

    The models get the features as `feature_kinds` says, if not as they are.
    """
    parts = {
        name: _feature(
            frame, name, (feature_kinds or {}).get(name, columns.value_kind(frame, name))
        )
        for model in models.values()
        for name in model.features
    }
    has_others = {name: len(both) == 2 for name, both in parts.items()}
    whole_arrays = {
        n for n in parts if re.fullmatch(r"array<\w*int>", columns.value_kind(frame, n))
    }
    number_names = list(numbers)
    fields = [*(T.StructField(role, T.DoubleType()) for role in models), *rule_fields]
    models = dict(models)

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
                    values = values.map(_whole_again) if name in whole_arrays else values
                    features[name] = with_nan_gaps(values)
                    if is_split:
                        others[name] = next(series).to_numpy(np.float64)
                outputs = {
                    role: model.predict(
                        pd.DataFrame({name: features[name] for name in model.features}),
                        {name: others[name] for name in model.features if name in others},
                        probe=index == 0,
                    )
                    for role, model in models.items()
                }
                given = (values.to_numpy(np.float64) for values in series)
                with np.errstate(all="ignore"):
                    ruled = rule(outputs | dict(zip(number_names, given, strict=True)))
                yield pd.DataFrame(outputs | ruled, copy=False)

    # Marked non-deterministic only so that the optimiser never copies the call.
    udf = F.pandas_udf(batches, T.StructType(fields)).asNondeterministic()  # type: ignore[call-overload]
    arguments = [*(part for both in parts.values() for part in both), *numbers.values()]
    results = {field.name: F.col(f"{_RESULT}.{field.name}") for field in fields}
    # Fed straight from a columnar scan, Spark 4.3's UDF runner is far slower. A filter parts them.
    by_row = frame.where("spark_partition_id() >= 0")
    return by_row.withColumn(_RESULT, udf(*arguments)), results
