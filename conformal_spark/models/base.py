"""What every family of models provides."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from conformal_spark.settings.roles import ModelRef


class Batch(NamedTuple):
    """pandas has no gap among integers or booleans, so those columns come in two parts.

    Where a column's entry in `others` is not 0, it is the row's true value: NaN or a fraction.
    """

    features: pd.DataFrame
    others: Mapping[str, NDArray]
    dates: Collection[str] = ()  # the features of that type, which a batch of nulls cannot show

    def take(self, rows: NDArray) -> "Batch":
        others = {name: values[rows] for name, values in self.others.items()}
        return Batch(self.features.iloc[rows], others, self.dates)


@dataclass(frozen=True)
class Model:
    """A loaded model in one role. `PythonModel` runs on batches, `SparkModel` on DataFrames."""

    reference: ModelRef  # with its exact version, and its features in the order that it reads them
    sha256: str  # another digest is another model
    by_name: bool  # whether the model itself records that order
    trained_on: str | None = field(repr=False)  # the record of its rows, if `train` fitted it


def training_records(models: Mapping[str, Model]) -> list[str]:
    """Each distinct `trained_on`."""
    return sorted({model.trained_on for model in models.values() if model.trained_on})


class Unsuitable(Exception):
    """The model cannot serve as it is configured. The text follows its name, and has no values."""


def with_nan_gaps(values: pd.Series) -> pd.Series:
    """scikit-learn's imputers know NaN as missing, but not None."""
    if values.dtype != object or not values.hasnans:
        return values
    return pd.Series(np.where(values.isna(), np.nan, values), index=values.index, dtype=object)


def whole_again(numbers: NDArray | None) -> NDArray | None:
    """One null in any array of a batch changes the type of all of its integers."""
    if numbers is None:
        return None
    return numbers.astype(np.float64 if pd.isna(numbers).any() else np.int64)
