"""The bitmask kernel as a drop-in for an estimator's `predict`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from conformal_spark.models.band import Band
from conformal_spark.models.trees.bitmasks import build_tables
from conformal_spark.models.trees.ensembles import read_ensemble
from conformal_spark.models.trees.plain import PlainTrees
from conformal_spark.models.trees.structure import Ensemble

Predict = Callable[[Any], Any]


def kernel_for(estimator: Any) -> Predict | None:
    """None if the estimator is not recognised."""
    if type(estimator) is Pipeline:
        last = kernel_for(estimator[-1])
        if last is None or len(estimator) == 1:
            return last
        return lambda rows: last(estimator[:-1].transform(rows))
    if isinstance(estimator, Band):
        return estimator.predictor(lambda part: kernel_for(part) or part.predict)
    is_plain = isinstance(estimator, PlainTrees)
    return kernel_of(
        estimator.ensemble if is_plain else read_ensemble(estimator), estimator.predict
    )


def kernel_of(ensemble: Ensemble | None, library: Predict) -> Predict | None:
    """None if the trees do not fit the kernel. `library` takes the batches that do not."""
    if ensemble is None or (tables := build_tables(ensemble)) is None:
        return None

    def predict(rows: Any) -> Any:
        prepared = ensemble.prepare(rows)
        if not isinstance(prepared, np.ndarray):
            return library(rows)
        return ensemble.finish(tables.totals(prepared, ensemble.baseline))

    return predict
