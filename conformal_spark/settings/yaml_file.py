"""Read the YAML file and apply `--set`."""

from collections.abc import Sequence
from typing import Any

import yaml

from conformal_spark.errors import ConformalError
from conformal_spark.settings.job import Config

MAX_CONFIG_BYTES = 256 * 1024
# Keys below these are names, which may hold dots.
_FREE_FORM = ("spark", "options", "derive", "types")


class _TextLoader(yaml.SafeLoader):
    """Scalars stay text until a setting's type is known, so `NO` and `007` mean what they say."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, form) for tag, form in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"'{key.value}' is set twice", key.start_mark
                )
            seen.add(str(key.value) if isinstance(key, yaml.ScalarNode) else "")
        return super().construct_mapping(node, deep)


def parse_config(content: bytes, origin: str, overrides: Sequence[str] = ()) -> Config:
    settings = _load(content, origin)
    if not isinstance(settings, dict):
        raise ConformalError(f"{origin} has no settings. Write `key: value` lines, as in conf/.")
    for override in overrides:
        _apply(settings, override)
    return Config(**{str(key): value for key, value in settings.items() if value is not None})


def _load(content: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(content, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConformalError(
            f"{origin}{line} is not valid YAML: {error.problem}. Indent with spaces, set each key "
            "once, and put Windows paths and text with ': ' in single quotes."
        ) from None
    except yaml.YAMLError as error:
        cause = str(error).splitlines()[0]
        raise ConformalError(f"{origin} is not UTF-8 text ({cause}). Save it as UTF-8.") from None
    except RecursionError:
        raise ConformalError(f"{origin} is nested too deeply. Compare it with conf/.") from None


def _apply(settings: dict[str, Any], override: str) -> None:
    path, _, text = override.partition("=")
    # An unset shell variable must not remove a filter or an alpha.
    if not text:
        raise ConformalError(
            f"--set {override} has no value. Write --set key.subkey=value; null removes a setting."
        )
    key, _, rest = path.strip().partition(".")
    while rest:
        inner = settings.get(key)
        # A copy, because YAML anchors share their mappings.
        settings[key] = dict(inner) if isinstance(inner, dict) else {}
        settings = settings[key]
        key, _, rest = (rest, "", "") if key in _FREE_FORM else rest.partition(".")
    structured = text.startswith(("[", "{")) or text == "null"
    settings[key] = _load(text, f"--set {path}") if structured else text
