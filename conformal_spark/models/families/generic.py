"""Any object with `predict`, such as a scikit-learn Pipeline. Other families build on this."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from conformal_spark.models.base import Unsuitable
from conformal_spark.models.encoders import known_values
from conformal_spark.settings.names import folded
from conformal_spark.settings.roles import ModelRef

# Their estimators take 7.0 for 7, and look at one row at a time.
_KNOWN_LIBRARIES = ("sklearn", "numpy", "lightgbm", "xgboost", "conformal_spark")


class Family:
    """Runs one estimator. A batch goes through `prepared`, then `predict` or the kernel."""

    # Whether the estimator looks its features up by name, and so needs its own spelling.
    reads_by_name = True

    def __init__(self, estimator: Any, reference: ModelRef) -> None:
        self.estimator, self.reference = estimator, reference

    @property
    def names(self) -> tuple[str, ...]:
        """The features that it records, in its order. Fitted on an array, it only numbers them."""
        names = tuple(map(str, self._own_names()))
        are_numbers = (name in (str(at), f"Column_{at}", f"f{at}") for at, name in enumerate(names))
        return () if all(are_numbers) else names

    def _own_names(self) -> Sequence[Any]:
        return getattr(self.estimator, "feature_names_in_", ())

    @property
    def width(self) -> int | None:
        """How many columns it reads, if it says."""
        return getattr(self.estimator, "n_features_in_", None)

    @cached_property
    def parts(self) -> list[Any]:
        """The estimator, and the estimators and functions in it."""
        settings = self.estimator.get_params() if hasattr(self.estimator, "get_params") else {}
        return [self.estimator, *(v for v in settings.values() if callable(v) or hasattr(v, "fit"))]

    @cached_property
    def is_known(self) -> bool:
        """Whether it is sure to take floats for integers, and to treat each row on its own."""
        whole = (values for values in self.encoded.values() if values.dtype.kind in "iu")
        has_long_codes = any(np.abs(values).max() > 2**53 for values in whole)
        return (
            all(library_of(part) in _KNOWN_LIBRARIES for part in self.parts) and not has_long_codes
        )

    @cached_property
    def encoded(self) -> dict[str, NDArray]:
        """The values that its encoders know, for the features that reach one unchanged."""
        return dict(known_values(self.estimator, self.names))

    def prepared(self, features: pd.DataFrame) -> Any:
        """The features as the estimator wants them."""
        for name, categories in self.given_categories(features).items():
            coded = pd.Categorical.from_codes(codes_of(features[name], categories), categories)
            features = features.assign(**{name: coded})
        for name in self.reference.null_as_none:
            features = features.assign(**{name: features[name].replace({np.nan: None})})
        return self.spread(features)

    def predict(self, rows: Any) -> Any:
        """One value per row, or a table with a column for each output."""
        return self.estimator.predict(rows)

    def kernel(self) -> Callable[[Any], Any] | None:
        """A faster `predict`, which has yet to prove that it agrees."""
        from conformal_spark.models.trees.kernels import kernel_for  # scikit-learn is slow.

        return kernel_for(self.estimator)

    def given_categories(self, features: pd.DataFrame) -> dict[str, list[Any]]:
        """The config's `categories`, whose YAML has no types, in those of the columns."""
        spelled, found = {folded(name): name for name in features.columns}, {}
        for given, values in self.reference.categories.items():
            if (name := spelled.get(folded(given))) is None:
                raise Unsuitable(f"has no feature '{given}'. Remove it from `categories`.")
            try:
                found[name] = [*map(str if features[name].dtype == object else float, values)]
            except ValueError:
                raise Unsuitable(_other_kind(name)) from None
        return found

    def spread(self, features: pd.DataFrame) -> pd.DataFrame:
        """For a model that was fitted on a matrix, each element of an array is a column."""
        width = self.width or 0
        if width <= features.shape[1]:
            return features
        blocks = []
        for name, values in features.items():
            arrays = values.map(lambda value: isinstance(value, np.ndarray))
            if arrays.any() and not arrays.all():
                raise ValueError(f"the array '{name}' is null")
            blocks.append(np.stack(list(values)) if arrays.any() else values.to_numpy()[:, None])
        if (found := sum(block.shape[1] for block in blocks)) != width:
            raise ValueError(f"it reads {width} columns, and its `features` make {found}")
        return pd.concat([pd.DataFrame(block) for block in blocks], axis=1, ignore_index=True)


def library_of(part: Any) -> str:
    """The package that an object's class, or a function, comes from."""
    return (getattr(part, "__module__", None) or type(part).__module__).partition(".")[0]


def codes_of(values: pd.Series, categories: Sequence[Any]) -> NDArray[np.intp]:
    """Each value's position among the categories; -1 for a gap, and for an unknown value."""
    codes, distinct = pd.factorize(values)
    are_text = {isinstance(category, str) for category in categories}
    if len(distinct) and categories and isinstance(distinct[0], str) not in are_text:
        raise Unsuitable(_other_kind(str(values.name)))
    position = {category: at for at, category in enumerate(categories)}
    return np.array([*(position.get(value, -1) for value in distinct), -1], np.intp)[codes]


def coded_matrix(features: pd.DataFrame, categories: Mapping[Any, Sequence[Any]]) -> NDArray:
    """Doubles, with categories as their codes and NaN for what is missing or unknown."""
    matrix = np.empty(features.shape[::-1])
    for at, (name, values) in enumerate(features.items()):
        if name in categories:
            codes = codes_of(values, categories[name])
            matrix[at] = np.where(codes < 0, np.nan, codes)
        elif values.dtype == object:
            raise Unsuitable(ask_for_categories([str(name)]))
        else:
            matrix[at] = values.to_numpy(np.float64)
    return matrix.T


def agreed(recorded: Mapping[Any, list[Any]], given: Mapping[str, list[Any]]) -> dict[Any, Any]:
    """The model's own categories, and the config's where it has none."""
    for name in recorded.keys() & given.keys():
        if recorded[name] != given[name]:
            raise Unsuitable(f"records other categories for '{name}'. Remove it from `categories`.")
    return {**given, **recorded}


def ask_for_categories(names: Sequence[str]) -> str:
    """For `Unsuitable`."""
    return (
        f"does not record how the values of {', '.join(names)} were coded. List them in the order "
        f"of their codes, as `categories: {{{names[0]}: [...]}}` beside `model`; for a column "
        "that held the codes themselves, those are 0, 1, 2 and so on."
    )


def _other_kind(name: str) -> str:
    return (
        f"has text categories for '{name}' and gets numbers, or the reverse. Convert that column "
        "with `types` on the input."
    )
