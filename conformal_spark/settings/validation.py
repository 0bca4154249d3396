"""The Pydantic base of the spec and the job settings: strict keys, all mistakes in one message."""

import typing
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from conformal_spark.errors import ConformalError, did_you_mean, listed


def _as_list(value: Any) -> Any:
    if value is None:
        return ()
    return (value,) if isinstance(value, str) else value


OneOrMany = BeforeValidator(_as_list)
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], OneOrMany]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def _problems(self) -> Iterator[str]:
        """What is wrong with the keys taken together."""
        return iter(())

    @model_validator(mode="after")
    def _refuse_problems(self) -> Self:
        if found := list(self._problems()):
            raise ValueError("\n".join(found))
        return self


def explain(error: ValidationError, root: type[BaseModel]) -> ConformalError:
    lines = []
    for problem in error.errors(include_url=False):
        place = [str(part) for part in problem["loc"] if not str(part).startswith("<")]
        key, given = ".".join(place), problem["input"]
        if problem["type"] == "extra_forbidden":
            known = list(_section_at(root, place[:-1]).model_fields)
            remedy = did_you_mean(place[-1], known) or f" Use one of: {listed(known, 40)}."
            lines.append(f"{key}: unknown key.{remedy}")
        elif problem["type"] == "missing":
            lines.append(f"{key}: is required. Add it.")
        elif problem["type"] == "model_type":
            keys = list(_section_at(root, place).model_fields)
            lines.append(
                f"{key}: must be a section, such as `{place[-1]}: {{{keys[0]}: ...}}`. "
                f"Its keys are {listed(keys)}."
            )
        elif problem["type"] == "too_long":
            lines.append(f"{key}: the limit is {problem['ctx']['max_length']} entries. Use fewer.")
        elif problem["type"] == "value_error":
            prefix = f"{key}: " if key else ""
            lines += [prefix + line for line in str(problem["ctx"]["error"]).splitlines()]
        else:
            shown = f", not {given!r:.60}" if isinstance(given, str | int | float) else ""
            lines.append(f"{key}: {problem['msg'].replace('Input should', 'must')}{shown}.")
    if len(lines) == 1:
        return ConformalError(lines[0])
    return ConformalError("\n  - ".join([f"{len(lines)} mistakes in the settings:", *lines[:40]]))


def _section_at(section: type[BaseModel], path: list[str]) -> type[BaseModel]:
    is_entry = False
    for key in path:
        # What follows a list or a mapping is a position or the user's own name.
        if not is_entry and key in section.model_fields:
            annotation = section.model_fields[key].annotation
            section, is_entry = (
                next(_sections_in(annotation)),
                typing.get_origin(annotation) is dict,
            )
        else:
            is_entry = False
    return section


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _sections_in(argument)
