"""What fills a role: a column, or a model."""

import os
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from conformal_spark.settings.validation import Name, Names, Section

METHOD_ROLES = {
    "absolute": ("prediction",),
    "normalized": ("prediction", "scale"),
    "cqr": ("low", "high"),
}
ROLES = ("prediction", "scale", "low", "high")
# Stands for the path of a model that has no file, and is kept with its calibration.
STORED = "(stored)"
_MOST_BANDS = 10


def _position_or_name(output: Any) -> int | str:
    return int(output) if str(output).isdecimal() else str(output)


class ModelRef(Section):
    """A model that fills a role. docs/models.md describes the keys."""

    model: Annotated[Name, BeforeValidator(lambda path: path and str(path))]
    features: Names = ()
    output: Annotated[int | str, BeforeValidator(_position_or_name)] | None = None
    categories: dict[Name, tuple[Any, ...]] = Field(default_factory=dict)
    trusted: Names = ()
    learn_from: Names = ()
    null_as_none: Names = ()

    @model_validator(mode="before")
    @classmethod
    def _learned_needs_no_file(cls, keys: Any) -> Any:
        is_learned = isinstance(keys, dict) and keys.get("learn_from")
        return {"model": STORED, **keys} if is_learned else keys

    def _problems(self) -> Iterator[str]:
        if self.learn_from and self.model != STORED:
            yield "give either `model` or `learn_from`."
        for name, values in self.categories.items():
            if not all(isinstance(value, str | int | float) for value in values):
                yield f"the categories of '{name}' must be text or numbers, without nulls."
            elif len(set(values)) < len(values):
                yield f"a category of '{name}' is repeated. List each once."

    def but(self, **changes: Any) -> "ModelRef":
        """A copy with other values."""
        return ModelRef(**{name: getattr(self, name) for name in ModelRef.model_fields} | changes)


class InMemory(ModelRef):
    """An estimator that the API was given in place of a path."""

    estimator: Any = Field(exclude=True, repr=False)


def _wrap_estimator(value: Any) -> Any:
    keys = value if isinstance(value, dict) else {"model": value}
    given = keys.get("model")
    if isinstance(given, str | os.PathLike):
        return value
    if hasattr(given, "transform") and hasattr(given, "uid"):
        raise ValueError(
            "save this Spark ML model and name its folder, or transform the rows with it and "
            "name its output column."
        )
    if not hasattr(given, "predict"):
        return value
    return InMemory.model_validate(keys | {"model": STORED, "estimator": given})


def _form(value: Any) -> str:
    return "<model>" if isinstance(value, dict | ModelRef) else "<column>"


Filler = str | ModelRef
Role = Annotated[
    Annotated[Name, Tag("<column>")] | Annotated[ModelRef, Tag("<model>")],
    Discriminator(_form),
    BeforeValidator(_wrap_estimator),
]
RolePerAlpha = Annotated[
    Annotated[Role, Tag("<one>")]
    | Annotated[tuple[Role, ...], Field(max_length=_MOST_BANDS), Tag("<list>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list | tuple) else "<one>"),
]


def sources_in(setting: Filler | tuple[Filler, ...] | None) -> tuple[Filler, ...]:
    """What a role's setting names."""
    return setting if isinstance(setting, tuple) else (setting,) if setting else ()


def output_column(role: str) -> str:
    """Where a role's model puts its values."""
    return f"model_{role}"
