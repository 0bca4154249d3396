"""The models that `train` fits. Each choice is made on out-of-fold errors of the training rows."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

from conformal_spark.models.band import Band, view_of

_MOST_CATEGORIES = 250
_ROWS_TO_CHOOSE_ON = 50_000
# The kernel cannot run a deep forest, and its file is large, so it must be this much better.
_FOREST_HANDICAP = 1.04
# Calibration widens a band that is too narrow, and starting from inner quantiles often ends
# narrower. These multiply a tail's share.
_INNER = (1.5, 2)
# But a band can also narrow by giving up on the hard rows, which these limits prevent.
_SCORE_SLACK, _MISS_SLACK = 1.03, 1.3


class _Judged(NamedTuple):
    """A calibrated band, on rows that it has not seen."""

    width: float
    interval_score: float
    miss_rate_by_width: float


class Learner:
    """Fits on one table. `categories` are its text columns."""

    def __init__(self, features: pd.DataFrame, categories: Sequence[str], seed: int) -> None:
        codes = OrdinalEncoder(
            handle_unknown="use_encoded_value",
            unknown_value=np.nan,
            max_categories=_MOST_CATEGORIES,
        )
        self._encoder = ColumnTransformer(
            [("text", codes, list(categories))], remainder="passthrough"
        )
        self._matrix = np.asarray(self._encoder.fit_transform(features), np.float64)
        self._categorical, self._seed = list(range(len(categories))) or None, seed

    def point(self, label: NDArray, miss_rate: float) -> Any:
        """Of the learners, the one whose absolute score gives the narrowest intervals."""

        def width(view: NDArray) -> float:
            return float(np.quantile(np.abs(label[: len(view)] - view[:, 0]), 1 - miss_rate))

        return make_pipeline(self._encoder, self._best(label, width)[0].fit(self._matrix, label))

    def scale(self, residuals: NDArray) -> Any:
        """Always positive."""
        model = self._booster(15, 30, 300, loss="gamma")
        return make_pipeline(self._encoder, model.fit(self._matrix, scale_targets(residuals)))

    def band(self, label: NDArray, tail: float) -> Callable[[Sequence[float]], Band]:
        """Makes bands of given quantiles. The point learner suits a share of `tail` per side."""
        point, view = self._best(label, lambda view: self._judged(view, label, tail).interval_score)
        start = cache(partial(self._starting_tail, view, label))
        if len(view) < len(label):
            view = self._out_of_fold(point, label)
        point.fit(self._matrix, label)
        both, errors = np.column_stack([self._matrix, view]), label - view[:, 0]

        def make(quantiles: Sequence[float]) -> Band:
            moved = (start(q) if q < 0.5 else 1 - start(round(1 - q, 12)) for q in quantiles)
            offsets = [self._offset(quantile).fit(both, errors) for quantile in moved]
            return Band(self._encoder, point, offsets)

        return make

    def _booster(self, leaves: int, rows_per_leaf: int, trees: int, **loss: Any) -> Any:
        return HistGradientBoostingRegressor(
            max_iter=trees,
            max_leaf_nodes=leaves,
            min_samples_leaf=rows_per_leaf,
            early_stopping=True,
            tol=0,  # Any other would be in the label's unit.
            categorical_features=self._categorical,
            random_state=self._seed,
            **loss,
        )

    def _offset(self, quantile: float) -> Any:
        rows_per_leaf = int(np.clip(len(self._matrix) // 70, 10, 100))
        return self._booster(15, rows_per_leaf, 200, loss="quantile", quantile=quantile)

    @cached_property
    def _candidates(self) -> list[tuple[Any, float]]:
        """Each with its handicap."""
        found = [(self._booster(8, 30, 400), 1.0), (self._booster(63, 10, 400), 1.0)]
        if len(self._matrix) <= _ROWS_TO_CHOOSE_ON and not np.isinf(self._matrix).any():
            rows_per_leaf = max(2, len(self._matrix) // 10_000)
            trees = ExtraTreesRegressor(60, min_samples_leaf=rows_per_leaf, random_state=self._seed)
            filled = make_pipeline(
                SimpleImputer(add_indicator=True, keep_empty_features=True), trees
            )
            found.append(
                (TransformedTargetRegressor(filled, transformer=StandardScaler()), _FOREST_HANDICAP)
            )
        return found

    def _best(self, label: NDArray, cost: Callable[[NDArray], float]) -> tuple[Any, NDArray]:
        """A point learner, unfitted, and its out-of-fold `view_of` the first rows."""
        tried = []
        for learner, handicap in self._candidates:
            view = self._out_of_fold(learner, label[:_ROWS_TO_CHOOSE_ON])
            tried.append((handicap * cost(view), learner, view))
        _, learner, view = min(tried, key=lambda one: one[0])
        return clone(learner), view

    def _out_of_fold(self, learner: Any, label: NDArray) -> NDArray:
        rows, views = [], []
        for seen, new in KFold(5, shuffle=True, random_state=self._seed).split(label):
            model = clone(learner).fit(_with_values(self._matrix[seen]), label[seen])
            rows.append(new)
            views.append(view_of(model, self._matrix[new], model.predict))
        return np.concatenate(views)[np.concatenate(rows).argsort()]

    def _starting_tail(self, view: NDArray, label: NDArray, tail: float) -> float:
        """The share per side to fit, so that the band is narrowest once calibrated to `tail`."""
        plain = self._judged(view, label, tail)
        widths = {tail: plain.width}
        for start in (tail * inner for inner in _INNER if tail * inner < 0.5):
            inner = self._judged(view, label, tail, start)
            if (
                inner.interval_score <= _SCORE_SLACK * plain.interval_score
                and inner.miss_rate_by_width <= _MISS_SLACK * 2 * tail
            ):
                widths[start] = inner.width
        return min(widths, key=widths.__getitem__)

    def _judged(self, view: NDArray, label: NDArray, tail: float, start: float = 0) -> _Judged:
        both = np.column_stack([self._matrix[: len(view)], view])
        errors, ends = label[: len(view)] - view[:, 0], np.empty((2, len(view)))
        for seen, new in KFold(2, shuffle=True, random_state=self._seed).split(both):
            for side, quantile in enumerate((start or tail, 1 - (start or tail))):
                model = self._offset(quantile).fit(_with_values(both[seen]), errors[seen])
                ends[side, new] = model.predict(both[new])
        scores = np.maximum(ends[0] - errors, errors - ends[1])
        beyond = np.maximum(scores - (threshold := np.quantile(scores, max(1 - 2 * tail, 0))), 0)
        widths = np.maximum(ends[1] - ends[0] + 2 * threshold, 0)
        missed = widths[beyond > 0].sum() / (widths.sum() or 1)
        return _Judged(widths.mean(), widths.mean() + beyond.mean() / tail, missed)


def _with_values(matrix: NDArray) -> NDArray:
    """A sparse feature may have no value in a fold, which scikit-learn refuses."""
    return np.where(np.isnan(matrix).all(axis=0), 0.0, matrix)


def out_of_fold(estimator: Any, features: pd.DataFrame, label: NDArray, seed: int) -> NDArray:
    """In-sample residuals are smallest where a model overfits, which would mislead the scale."""
    folds = KFold(5, shuffle=True, random_state=seed)
    return np.ravel(cross_val_predict(estimator, features, label, cv=folds))


def scale_targets(residuals: NDArray) -> NDArray:
    """Absolute residuals, kept above zero for the gamma loss, whose log link stays positive."""
    sizes = np.abs(residuals)
    return np.maximum(sizes, 0.01 * (sizes.mean() or 1.0))
