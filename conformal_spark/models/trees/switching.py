"""`predict`, switching to the bitmask kernel once that pays and has proved itself."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from conformal_spark.models.trees.ensembles import read_ensemble

# Compiling the kernel takes about as long as `predict` does for this many rows.
ROWS_BEFORE_COMPILING = 100_000


def kernel_for(estimator: Any) -> Callable[[Any], Any] | None:
    """A drop-in for `estimator.predict`, or None if the estimator is not recognised."""
    if type(estimator) is Pipeline:
        last = kernel_for(estimator[-1])
        if last is None or len(estimator) == 1:
            return last
        return lambda rows: last(estimator[:-1].transform(rows))
    if (ensemble := read_ensemble(estimator)) is None:
        return None

    from conformal_spark.models.trees.bitmasks import build_tables  # Numba is slow to import.

    if (tables := build_tables(ensemble)) is None:
        return None

    def predict(rows: Any) -> Any:
        prepared = ensemble.prepare(rows)
        if not isinstance(prepared, np.ndarray):
            return estimator.predict(rows)
        return ensemble.finish(tables.totals(prepared, ensemble.baseline))

    return predict


class Switching:
    def __init__(self, estimator: Any, rows_before_compiling: int = ROWS_BEFORE_COMPILING) -> None:
        self.kernel: Callable[[Any], Any] | None = None
        self._estimator = estimator
        self._rows_left = rows_before_compiling

    def __call__(self, rows: pd.DataFrame) -> Any:
        if self.kernel:
            return self.kernel(rows)
        expected = self._estimator.predict(rows)
        if 0 <= self._rows_left < len(rows):
            self.kernel = self._proven_kernel(rows, expected)
        self._rows_left -= len(rows)
        return expected

    def _proven_kernel(self, rows: Any, expected: Any) -> Callable[[Any], Any] | None:
        """The kernel reads private attributes, so it must first match `predict` bit for bit."""
        try:
            kernel = kernel_for(self._estimator)
            return kernel if kernel and np.array_equal(kernel(rows), expected) else None
        except Exception:
            return None
