"""A fitted scikit-learn model as it travels to the workers, and how it is run there."""

import hashlib
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from conformal_spark.errors import first_line, listed, marked
from conformal_spark.models.row_by_row import Batch, RowByRow

_MOST_CACHED = 8
_runners: dict[str, RowByRow] = {}


@dataclass(frozen=True)
class Model:
    source: str
    payload: bytes = field(repr=False)
    features: tuple[str, ...] = ()
    is_skops: bool = False
    trusted: tuple[str, ...] = ()
    by_name: bool = False  # whether the model itself records its features' order
    trained_on: str | None = field(default=None, repr=False)  # if `train` fitted it

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.payload).hexdigest()

    def estimator(self) -> Any:
        if self.is_skops:
            import skops.io

            return skops.io.loads(self.payload, trusted=list(self.trusted))
        return joblib.load(io.BytesIO(self.payload))

    def predict(
        self,
        features: pd.DataFrame,
        others: Mapping[str, NDArray] | None = None,
        probe: bool = False,
    ) -> NDArray[np.float64]:
        """One value per row; NaN where the model refuses a row's missing features.

        `others` is as in `Batch`. `probe` checks that the model treats each row on its own.
        """
        runner, batch = self._runner(), Batch(features, others or {})
        try:
            values = runner.predict(batch)
            is_sound = not probe or runner.agrees_alone(batch, values)
        except MemoryError:
            raise
        except Exception as error:
            kinds = (f"{name} ({infer_dtype(values)})" for name, values in features.items())
            # Not chained: a traceback in an executor's log would quote the values.
            raise RuntimeError(
                marked(
                    f"The model {self.source} failed: {_without_values(error, features)}. Check "
                    "that the features have the values and types that it was fitted on, and "
                    f"convert them with `types` on the input. It got {listed(kinds)}."
                )
            ) from None
        if not is_sound:
            raise RuntimeError(
                marked(
                    f"The model {self.source} predicts something else for a row alone than among "
                    "other rows. Remove what is random in it, and fit its means, ranks and "
                    "category codes on the training rows instead of on each batch."
                )
            )
        return values

    def _runner(self) -> RowByRow:
        # Python workers outlive their tasks, so each loads a model once.
        if self.sha256 not in _runners:
            if len(_runners) >= _MOST_CACHED:
                del _runners[next(iter(_runners))]
            try:
                _runners[self.sha256] = RowByRow(self.estimator())
            except (ImportError, AttributeError) as error:
                raise RuntimeError(
                    marked(
                        f"An executor cannot load the model {self.source}: {first_line(error)}. "
                        "Give the executors the driver's modules and library versions."
                    )
                ) from error
        return _runners[self.sha256]


def _without_values(error: Exception, features: pd.DataFrame) -> str:
    """Libraries quote or list the values that they refuse. Only the features' names may stay."""
    return re.sub(
        r"""\[.*(\]|$)|(?<!\w)(['"])(.*?)(\2|$)""",
        lambda found: found.group() if found.group(3) in features.columns else "...",
        first_line(error),
    )
