"""What fills a role: a column, or a model."""

from typing import Annotated

from pydantic import BeforeValidator, Discriminator, Tag

from conformal_spark.settings.validation import Name, Names, Section

METHOD_ROLES = {
    "absolute": ("prediction",),
    "normalized": ("prediction", "scale"),
    "cqr": ("low", "high"),
}
ROLES = ("prediction", "scale", "low", "high")


class ModelRef(Section):
    """A scikit-learn model that fills a role."""

    model: Annotated[Name, BeforeValidator(lambda path: path and str(path))]
    features: Names = ()
    trusted: Names = ()


Role = Annotated[
    Annotated[Name, Tag("<column>")] | Annotated[ModelRef, Tag("<model>")],
    Discriminator(lambda value: "<model>" if isinstance(value, dict | ModelRef) else "<column>"),
]
