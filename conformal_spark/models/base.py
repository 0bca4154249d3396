"""What every family of models provides."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# Gives a file's bytes, or None if it does not exist.
Reader = Callable[[str], bytes | None]


class Batch(NamedTuple):
    """pandas has no gap among integers or booleans, so those columns come in two parts.

    Where a column's entry in `others` is not 0, it is the row's true value: NaN or a fraction.
    """

    features: pd.DataFrame
    others: Mapping[str, NDArray]

    def take(self, rows: NDArray) -> "Batch":
        others = {name: values[rows] for name, values in self.others.items()}
        return Batch(self.features.iloc[rows], others)


class Model(Protocol):
    """A fitted model. It is pickled on its way to the workers."""

    @property
    def source(self) -> str:
        """Its path, or its resolved URI."""

    @property
    def sha256(self) -> str:
        """Another digest is another model."""

    @property
    def features(self) -> tuple[str, ...]:
        """In the order that it reads them."""

    @property
    def by_name(self) -> bool:
        """Whether the model itself records that order."""

    @property
    def trusted(self) -> tuple[str, ...]:
        """The types that loading it may build."""

    @property
    def trained_on(self) -> str | None:
        """The record of its rows, if `train` fitted it."""

    def predict(self, batch: Batch, probe: bool = False) -> NDArray[np.float64]:
        """One value per row; NaN where the model refuses a row's missing features.

        `probe` checks that the model treats each row on its own.
        """


def training_records(models: Mapping[str, Model]) -> list[str]:
    """Each distinct `trained_on`."""
    return sorted({model.trained_on for model in models.values() if model.trained_on})


def predict_all(
    models: Mapping[str, Model],
    features: Mapping[str, pd.Series],
    others: Mapping[str, NDArray],
    probe: bool,
) -> dict[str, NDArray]:
    """Each role's values. `features` and `others` are as in `Batch`, for all of the models."""
    outputs = {}
    for role, model in models.items():
        own = pd.DataFrame({name: with_nan_gaps(features[name]) for name in model.features})
        own_others = {name: others[name] for name in model.features if name in others}
        outputs[role] = model.predict(Batch(own, own_others), probe)
    return outputs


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
