"""The models that `train` fits. They hold only scikit-learn's classes, so they load anywhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

_FOLDS = 5
_MOST_CATEGORIES = 250


def booster(categories: Sequence[str], seed: int, **loss: Any) -> Any:
    """Gradient boosting that takes nulls, strings, and strings that it has never seen."""
    trees = HistGradientBoostingRegressor(
        max_iter=300, early_stopping=True, min_samples_leaf=30, random_state=seed, **loss
    )
    if not categories:
        return trees
    encoder = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=_MOST_CATEGORIES
    )
    return make_pipeline(
        ColumnTransformer([("categories", encoder, list(categories))], remainder="passthrough"),
        trees.set_params(categorical_features=list(range(len(categories)))),
    )


def out_of_fold(estimator: Any, features: pd.DataFrame, label: NDArray, seed: int) -> NDArray:
    """In-sample residuals are smallest where a model overfits, which would mislead the scale."""
    folds = KFold(_FOLDS, shuffle=True, random_state=seed)
    return np.ravel(cross_val_predict(estimator, features, label, cv=folds))


def scale_targets(residuals: NDArray) -> NDArray:
    """Absolute residuals, kept above zero for the gamma loss, whose log link stays positive."""
    sizes = np.abs(residuals)
    return np.maximum(sizes, 0.01 * (sizes.mean() or 1.0))
