"""The iterator pandas UDF: run the models, then apply the interval rule to the batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from threadpoolctl import threadpool_limits

from conformal_spark.core import columns
from conformal_spark.core.model import Model

Arrays = dict[str, NDArray]
_RESULT = "__batch"


def feature(frame: DataFrame, name: str) -> Column:
    if isinstance(columns.field(frame, name).dataType, T.FractionalType):
        return columns.number(frame, name)
    return columns.column(frame, name)


def with_nan_gaps(values: pd.Series) -> pd.Series:
    """scikit-learn's imputers know NaN as missing, but not None."""
    if values.dtype != object or not values.hasnans:
        return values
    return pd.Series(np.where(values.isna(), np.nan, values), index=values.index, dtype=object)


def run_in_pandas(
    frame: DataFrame,
    models: Mapping[str, Model],
    numbers: Mapping[str, Column],
    rule: Callable[[Arrays], Arrays] = lambda arrays: {},
    rule_fields: Sequence[T.StructField] = (),
) -> tuple[DataFrame, dict[str, Column]]:
    """Add each model's output and those of `rule`, which sees the outputs and `numbers`."""
    feature_names = list(dict.fromkeys(name for m in models.values() for name in m.features))
    number_names = list(numbers)
    fields = [*(T.StructField(role, T.DoubleType()) for role in models), *rule_fields]
    models = dict(models)

    def batches(inputs: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
        if models:
            import sklearn  # noqa: F401  # Its OpenMP must be loaded before it can be limited.
        # Spark already runs one task per core.
        with threadpool_limits(1), joblib.parallel_config(backend="sequential"):
            for batch in inputs:
                series = batch if isinstance(batch, tuple) else (batch,)
                features = dict(zip(feature_names, map(with_nan_gaps, series), strict=False))
                outputs = {
                    role: model.predict(pd.DataFrame({n: features[n] for n in model.features}))
                    for role, model in models.items()
                }
                given = (values.to_numpy(np.float64) for values in series[len(feature_names) :])
                with np.errstate(all="ignore"):
                    ruled = rule(outputs | dict(zip(number_names, given, strict=True)))
                yield pd.DataFrame(outputs | ruled, copy=False)

    # Marked non-deterministic only so that the optimiser never copies the call.
    udf = F.pandas_udf(batches, T.StructType(fields)).asNondeterministic()  # type: ignore[call-overload]
    arguments = [*(feature(frame, name) for name in feature_names), *numbers.values()]
    results = {field.name: F.col(f"{_RESULT}.{field.name}") for field in fields}
    # Fed straight from a columnar scan, Spark 4.3's UDF runner is far slower. A filter parts them.
    by_row = frame.where("spark_partition_id() >= 0")
    return by_row.withColumn(_RESULT, udf(*arguments)), results
