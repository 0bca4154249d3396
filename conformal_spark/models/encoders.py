"""What a scikit-learn model's encoders say of its features. They ignore what they do not know."""

from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray
from pandas.api.types import infer_dtype

# By what pandas calls an encoder's values: the column types that can match them, the best first.
_MATCHING = {
    "string": ("string",),
    "integer": ("bigint", "double", "boolean"),
    "floating": ("double", "bigint", "boolean"),
    "boolean": ("boolean", "bigint", "double"),
    "datetime64": ("timestamp_ntz", "timestamp"),
    "date": ("date",),
}


def known_values(estimator: Any, names: Sequence[str]) -> Iterator[tuple[str, NDArray]]:
    """For each of `names`, the estimator's input columns, that reaches an encoder unchanged."""
    if hasattr(estimator, "steps"):
        steps = (step for _, step in estimator.steps if type(step).__name__ != "SimpleImputer")
        if (first := next(steps, None)) is not None:
            yield from known_values(first, names)
    elif hasattr(estimator, "transformers_"):
        for _, part, _ in estimator.transformers_:
            own = [*map(str, getattr(part, "feature_names_in_", ()))]
            yield from (found for found in known_values(part, own) if found[0] in names)
    elif len(getattr(estimator, "categories_", ())) == len(names) > 0:
        yield from zip(names, estimator.categories_, strict=True)
    else:
        for part in _given_the_same_columns(estimator):
            yield from known_values(part, names)


def _given_the_same_columns(estimator: Any) -> list[Any]:
    wrapped = [getattr(estimator, name, None) for name in ("best_estimator_", "regressor_")]
    wrapped += getattr(estimator, "named_estimators_", {}).values()
    wrapped += [part for _, part in getattr(estimator, "transformer_list", ())]
    return [part for part in wrapped if part is not None]


def matching_kinds(values: NDArray) -> tuple[str, ...]:
    """Nothing, if that cannot be told."""
    return _MATCHING.get(infer_dtype(values), ())
