"""Read fitted scikit-learn ensembles. All use of their private attributes is here."""

from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)

from conformal_spark.models.trees.structure import Ensemble, Tree

KNOWN_VERSIONS = ((1, 5), (1, 9))


def read_ensemble(model: Any) -> Ensemble | None:
    """None for a version or a class, subclasses included, that is not known here."""
    version = tuple(int(part) for part in sklearn.__version__.split(".")[:2])
    reader = _READERS.get(type(model))
    return reader(model) if reader and KNOWN_VERSIONS[0] <= version <= KNOWN_VERSIONS[1] else None


def histogram_boosting(model: Any) -> Ensemble:
    trees = []
    for (predictor,) in model._predictors:
        nodes = predictor.nodes
        words = predictor.raw_left_cat_bitsets.astype("<u4").view(np.uint8)
        codes = np.unpackbits(words, axis=1, bitorder="little").astype(bool)
        categorical = np.flatnonzero(nodes["is_categorical"])
        fields = ("is_leaf", "left", "right", "feature_idx", "num_threshold", "missing_go_to_left")
        going_left = {int(node): codes[nodes["bitset_idx"][node]] for node in categorical}
        trees.append(Tree._make([*(nodes[name] for name in fields), nodes["value"], going_left]))
    return Ensemble(
        trees,
        model._baseline_prediction.item(),
        lambda rows: model._preprocess_X(rows, reset=False),
        model._loss.link.inverse,
    )


def _plain_tree(estimator: Any, weight: float) -> Tree:
    tree = estimator.tree_
    return Tree(
        tree.children_left < 0,
        tree.children_left,
        tree.children_right,
        tree.feature,
        tree.threshold,
        tree.missing_go_to_left,
        weight * tree.value[:, 0, 0],
        {},
    )


def _gradient_boosting(model: Any) -> Ensemble | None:
    if type(model.init_) is not DummyRegressor:
        return None
    return Ensemble(
        [_plain_tree(estimator, model.learning_rate) for (estimator,) in model.estimators_],
        float(np.ravel(model.init_.constant_)[0]),
        lambda rows: sklearn.utils.check_array(rows, dtype=np.float32, accept_sparse=True),
        lambda total: total,
    )


def _forest(model: Any) -> Ensemble | None:
    if model.n_outputs_ != 1:
        return None
    trees = [_plain_tree(estimator, 1.0) for estimator in model.estimators_]
    return Ensemble(trees, 0.0, model._validate_X_predict, lambda total: total / len(trees))


_READERS: dict[type, Callable[[Any], Ensemble | None]] = {
    HistGradientBoostingRegressor: histogram_boosting,
    GradientBoostingRegressor: _gradient_boosting,
    RandomForestRegressor: _forest,
    ExtraTreesRegressor: _forest,
}
