"""A fitted scikit-learn model from a file: how it is loaded, and how it is run."""

import hashlib
import io
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from conformal_spark.errors import ConformalError, first_line, listed, marked, require_extra
from conformal_spark.models.base import Batch
from conformal_spark.models.features import features_of, in_order, names_of_booster
from conformal_spark.models.row_by_row import RowByRow
from conformal_spark.settings.roles import ModelRef
from conformal_spark.settings.spec import Spec

# The attribute in which `train` leaves a record of its rows.
TRAINED_ON = "conformal_trained_on_"
_MOST_CACHED = 8
_runners: dict[str, RowByRow] = {}


@dataclass(frozen=True)
class ScikitModel:
    """A `Model` from a joblib or skops file."""

    source: str
    payload: bytes = field(repr=False)
    features: tuple[str, ...] = ()
    is_skops: bool = False
    trusted: tuple[str, ...] = ()
    by_name: bool = False
    trained_on: str | None = field(default=None, repr=False)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.payload).hexdigest()

    def estimator(self) -> Any:
        if self.is_skops:
            import skops.io

            return skops.io.loads(self.payload, trusted=list(self.trusted))
        return joblib.load(io.BytesIO(self.payload))

    def opened(self, reference: ModelRef, spec: Spec, is_calibrated: bool) -> "ScikitModel":
        """Load it, which runs the file's code, and settle its features."""
        if self.is_skops:
            require_extra("skops")
        model = replace(self, trusted=(*self.trusted, *reference.trusted))
        try:
            estimator = model.estimator()
        except Exception as error:
            remedy = (
                "List the types that you trust under the model's `trusted`."
                if "Untrusted" in type(error).__name__
                else "Save it with joblib.dump, under the library versions that are installed here."
            )
            raise ConformalError(
                f"Cannot load the model {self.source}: {first_line(error)}. {remedy}"
            ) from None
        if not hasattr(estimator, "predict") or hasattr(estimator, "classes_"):
            kind = type(estimator).__name__
            raise ConformalError(f"{self.source} holds a {kind}. Give a fitted regressor.")
        fitted_on = tuple(map(str, getattr(estimator, "feature_names_in_", ())))
        booster_names = names_of_booster(estimator)
        features = features_of(reference, fitted_on, spec, booster_names)
        # A stored calibration lists the features in the order that its thresholds were made with.
        if booster_names and not (fitted_on or is_calibrated):
            features = in_order(features, booster_names, self.source)
        return replace(
            model,
            features=features,
            by_name=bool(fitted_on or booster_names),
            trained_on=getattr(estimator, TRAINED_ON, None),
        )

    def predict(self, batch: Batch, probe: bool = False) -> NDArray[np.float64]:
        runner, features = self._runner(), batch.features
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
