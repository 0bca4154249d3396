"""Fit a scale to the sizes of a model's errors."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from conformal_spark.models.learners import scale_targets
from conformal_spark.models.trees.ensembles import histogram_boosting
from conformal_spark.models.trees.plain import PlainTrees

# Rarer values count as missing. That also keeps identifiers out of the stored model.
_FEWEST_ROWS_PER_VALUE = 20
_MOST_VALUES = 1000


def learn_scale(features: pd.DataFrame, texts: Collection[str], residuals: NDArray) -> PlainTrees:
    """The same rows in the same order give the same model. `texts` are among the features."""
    sizes = scale_targets(residuals)
    unit = sizes.mean()
    numbers = {name: _mean_sizes(features[name], sizes / unit) for name in texts}
    empty = PlainTrees(list(features.columns), numbers, 0.0, [])
    matrix = empty.matrix(features)
    matrix[np.isinf(matrix)] = np.nan
    matrix[:, np.isnan(matrix).all(axis=0)] = 0  # scikit-learn refuses a column without values
    # One error says little of its row's scale, so the trees are small and their leaves large.
    booster = HistGradientBoostingRegressor(
        loss="gamma",
        learning_rate=0.05,
        max_iter=100,
        max_leaf_nodes=int(np.clip(len(sizes) // 500, 3, 31)),
        min_samples_leaf=int(np.clip(len(sizes) // 15, 10, 200)),
        early_stopping=False,
        random_state=0,
    )
    with threadpool_limits(1):
        fitted = histogram_boosting(booster.fit(matrix, sizes / unit))
    return replace(empty, baseline=fitted.baseline + float(np.log(unit)), trees=fitted.trees)


def _mean_sizes(values: pd.Series, sizes: NDArray) -> dict[str, float]:
    groups = pd.Series(sizes).groupby(values.to_numpy()).agg(["mean", "size"])
    common = groups[groups["size"] >= _FEWEST_ROWS_PER_VALUE].nlargest(_MOST_VALUES, "size")
    return {str(value): float(mean) for value, mean in common["mean"].items()}
