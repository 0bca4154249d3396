"""A model that runs in Python, on batches of rows."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsBytes

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from conformal_spark.errors import ConformalError, first_line, listed, marked
from conformal_spark.models.base import Batch, Model, Unsuitable, with_nan_gaps
from conformal_spark.models.formats import family_of, load_estimator, other_versions
from conformal_spark.models.row_by_row import Output, RowByRow
from conformal_spark.settings.roles import ModelRef, output_column

_MOST_CACHED = 24
_runners: dict[str, tuple[RowByRow, str]] = {}


def opened(payload: bytes, reference: ModelRef, is_folder: bool) -> tuple[Any, str]:
    """The estimator, and a remark for errors if it is from another version of scikit-learn."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return load_estimator(payload, reference, is_folder), other_versions(caught)
        except (ConformalError, MemoryError):
            raise
        except Unsuitable as error:
            raise ConformalError(f"The model {reference.model} {error}") from None
        except Exception as error:
            raise ConformalError(
                f"Cannot load the model {reference.model}: {first_line(error)}."
                f"{other_versions(caught) or _remedy(error)}"
            ) from None


def _remedy(error: Exception) -> str:
    if "Untrusted" in type(error).__name__:
        return " List the types that you trust under the model's `trusted`."
    if isinstance(error, ImportError | AttributeError):
        return " Install the modules that it was saved with, on the driver and the executors."
    return " Check that the file is whole, and from the library versions that are installed here."


@dataclass(frozen=True)
class PythonModel(Model):
    """It is pickled on its way to the workers, and each loads it once."""

    payload: SupportsBytes = field(repr=False)
    is_folder: bool = False
    # For some features, the column types that it can make sense of.
    takes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def identity(self) -> str:
        """Equal for the roles that one call serves."""
        settings = self.reference.model_dump_json(exclude={"model", "output", "trusted"})
        return self.sha256 + settings

    def check_kinds(self, kinds: Mapping[str, str]) -> None:
        """Refuse a column of a type in which the model would recognise no value."""
        for name, taken in self.takes.items():
            if taken and kinds.get(name, taken[0]) not in (*taken, "void"):
                raise ConformalError(
                    f"The model {self.reference.model} was fitted on '{name}' as {taken[0]}, and "
                    f"would not recognise it as {kinds[name]}. Convert it (in a config: "
                    f"`types: {{{name}: {taken[0]}}}` on each input)."
                )

    def estimator(self) -> Any:
        """Loaded anew."""
        return opened(bytes(self.payload), self.reference, self.is_folder)[0]

    def predict(self, batch: Batch, outputs: Sequence[Output], probe: bool) -> NDArray[np.float64]:
        """A column for each of `outputs`; NaN where the model refuses a row's missing features.

        `probe` checks that the model treats each row on its own.
        """
        runner, versions = self._runner()
        try:
            values = runner.predict(batch, outputs)
            if not probe or runner.agrees_alone(batch, outputs, values):
                return values
            problem = (
                "predicts something else for a row alone than among other rows. Remove what is "
                "random in it, and fit its means, ranks and category codes on the training rows "
                "instead of on each batch."
            )
        except MemoryError:
            raise
        except Unsuitable as error:
            problem = str(error)
        except Exception as error:
            problem = _failure(error, batch.features, versions)
        # Not chained: a traceback in an executor's log would quote the values.
        raise RuntimeError(marked(f"The model {self.reference.model} {problem}"))

    def _runner(self) -> tuple[RowByRow, str]:
        # Python workers outlive their tasks.
        if (identity := self.identity) not in _runners:
            if len(_runners) >= _MOST_CACHED:
                del _runners[next(iter(_runners))]
            try:
                estimator, versions = opened(bytes(self.payload), self.reference, self.is_folder)
            except ConformalError as error:
                raise RuntimeError(marked(f"On an executor: {error}")) from None
            _runners[identity] = RowByRow(family_of(estimator, self.reference)), versions
        return _runners[identity]


def predict_all(
    models: Mapping[str, PythonModel],
    features: Mapping[str, pd.Series],
    others: Mapping[str, NDArray],
    dates: Collection[str],
    probe: bool,
) -> dict[str, NDArray]:
    """Each role's values. The arguments are as in `Batch`. A model may read an earlier one's."""
    calls: dict[str, list[str]] = {}
    for role, model in models.items():
        calls.setdefault(model.identity, []).append(role)
    features, found = dict(features), {}
    for roles in calls.values():
        model = models[roles[0]]
        names = model.reference.features
        own = pd.DataFrame({name: with_nan_gaps(features[name]) for name in names})
        batch = Batch(own, {name: others[name] for name in names if name in others}, dates)
        values = model.predict(batch, [models[role].reference.output for role in roles], probe)
        for role, column in zip(roles, values.T, strict=True):
            found[role], features[output_column(role)] = column, pd.Series(column, own.index)
    return {role: found[role] for role in models}


def _failure(error: Exception, features: pd.DataFrame, versions: str) -> str:
    kinds = (f"{name} ({infer_dtype(values)})" for name, values in features.items())
    remedy = versions or (
        " Check that the features have the values and types that it was fitted on. Convert them "
        "with `types` on the input, or list the `categories` of pandas' category columns."
    )
    return f"failed: {_without_values(error, features)}.{remedy} It got {listed(kinds)}."


def _without_values(error: Exception, features: pd.DataFrame) -> str:
    """Libraries quote or list the values that they refuse. Only the features' names may stay."""
    if isinstance(error, AttributeError | ImportError | NameError):
        return first_line(error)
    # MLflow prints the rows before its reason.
    reason = re.search(r"(?s)^Failed to enforce schema.*\. Error: (.*)", str(error))
    return re.sub(
        r"""\[.*(\]|$)|(?<!\w)(['"])(.*?)(\2|$)""",
        lambda found: found.group() if found.group(3) in features.columns else "...",
        # XGBoost begins with the time and its source file.
        re.sub(r"^\[[\d:]+\] \S+ ", "", first_line(ValueError(reason[1]) if reason else error)),
    )
