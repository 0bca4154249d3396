"""Which columns a model reads, and in which order."""

from conformal_spark.errors import ConformalError, listed
from conformal_spark.settings.names import folded
from conformal_spark.settings.roles import ModelRef
from conformal_spark.settings.spec import Spec


def features_of(
    reference: ModelRef, recorded: tuple[str, ...], spec: Spec, reads_by_name: bool
) -> tuple[str, ...]:
    """The model's own record comes first, then the role's `features`, then the spec's."""
    path, named = reference.model, reference.features
    if recorded and named and sorted(map(_plain, named)) != sorted(map(_plain, recorded)):
        raise ConformalError(
            f"The model {path} was fitted on {listed(recorded)}, not on {listed(named)}. "
            "Correct its `features`, or leave them out."
        )
    spelled = {} if reads_by_name else {_plain(name): name for name in named or spec.features}
    features = tuple(spelled.get(_plain(name), name) for name in recorded) or named or spec.features
    if not features:
        raise ConformalError(f"The model {path} does not name its features. List its `features`.")
    if folded(spec.label) in map(folded, features):
        raise ConformalError(
            f"The model {path} reads the label '{spec.label}', which is unknown at prediction "
            "time. Fit it again without that column."
        )
    return features


def _plain(name: str) -> str:
    return folded(name).replace(" ", "_")  # as LightGBM stores it
