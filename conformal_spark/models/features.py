"""Which columns a model reads, and in which order."""

from typing import Any

from conformal_spark.errors import ConformalError, listed
from conformal_spark.settings.names import folded
from conformal_spark.settings.roles import ModelRef
from conformal_spark.settings.spec import Spec


def names_of_booster(estimator: Any) -> tuple[str, ...]:
    """The features of a booster, which records their names but reads them by position."""
    for attribute in ("feature_name", "feature_name_", "feature_names", "feature_names_"):
        names = getattr(estimator, attribute, None)
        names = tuple(map(str, (names() if callable(names) else names) or ()))
        # Fitted on an array, it numbers them.
        if any(name not in (str(at), f"Column_{at}") for at, name in enumerate(names)):
            return names
    return ()


def in_order(features: tuple[str, ...], order: tuple[str, ...], path: str) -> tuple[str, ...]:
    """The features, as the config spells them, in the model's order."""

    def plain(name: str) -> str:
        return folded(name).replace(" ", "_")  # as LightGBM stores it

    if sorted(map(plain, features)) != sorted(map(plain, order)):
        raise ConformalError(
            f"The model {path} was fitted on {listed(order)}, not on {listed(features)}. "
            "Correct its `features`, or leave them out."
        )
    by_name = {plain(name): name for name in features}
    return tuple(by_name[plain(name)] for name in order)


def features_of(
    reference: ModelRef, fitted_on: tuple[str, ...], spec: Spec, booster_names: tuple[str, ...]
) -> tuple[str, ...]:
    """The model's own record comes first, then the role's `features`, then the spec's."""
    path, named = reference.model, reference.features
    if fitted_on and named:
        in_order(named, fitted_on, path)
    features = fitted_on or named or spec.features or booster_names
    if not features:
        raise ConformalError(f"The model {path} does not name its features. List its `features`.")
    if folded(spec.label) in map(folded, features):
        raise ConformalError(
            f"The model {path} reads the label '{spec.label}', which is unknown at prediction "
            "time. Fit it again without that column."
        )
    return features
