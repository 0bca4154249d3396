"""The one error that users are meant to see, and its way back from an executor."""

import difflib
import importlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

# Spark reduces an executor's exception to text, so our messages travel between these marks.
OPEN, CLOSE = "[[conformal-spark:", ":conformal-spark]]"
_MARKED = re.compile(f"{re.escape(OPEN)}(.*?){re.escape(CLOSE)}", re.DOTALL)
_SECRET = re.compile(
    r"""(?ix)
    (?P<before>
        (?:passw(?:or)?d|pwd|secret|token|credentials?|signature|\bsig
          |(?:api|access|account|private|secret)[._-]?key)(?:=|%3D)
      | (?<=[\w/])(?:\?|%3F)(?=[\w.-]+=)   # a URL's whole query
      | ://[^\s/:@]*:(?=[^\s@]+@)           # user:password@host
    )
    (?:(?<=:)[^\s]+(?=@) | \S*[^\s'".,:])
    """
)


class ConformalError(ValueError):
    """Bad configuration or input. The message names the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(fit_to_print(message))


class GateFailed(ConformalError):
    """The output is written, but its gate failed. The message is the run's summary."""


def without_secrets(text: str) -> str:
    """Hide what paths and URLs carry as passwords, tokens and signatures."""
    return _SECRET.sub(r"\g<before>***", text)


def printable(text: str) -> str:
    """Control characters in a name must not drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def fit_to_print(text: str) -> str:
    """Lines for a terminal or a log."""
    return "\n".join(map(printable, without_secrets(text).split("\n")))


def marked(message: str) -> str:
    return f"{OPEN}{message}{CLOSE}"


@contextmanager
def executor_errors() -> Iterator[None]:
    """Turn a marked message from inside a Spark job back into a ConformalError."""
    try:
        yield
    except Exception as error:
        if found := _MARKED.search(str(error)):
            raise ConformalError(found.group(1)) from None
        raise


def first_line(error: BaseException) -> str:
    """The cause in a Spark or library error, without its plan or stack."""
    line = next((line for line in str(error).splitlines() if line.strip()), repr(error))
    return without_secrets(line.split(" SQLSTATE")[0].strip(" ;."))[:400]


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def listed(names: Iterable[str], most: int = 20) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(printable(name[:120]) for name in names[:most]) + more


def refuse_above(most: int, size: int, path: str) -> None:
    """The limit on a file's bytes."""
    if size > most:
        raise ConformalError(f"{path} is larger than the limit of {most:,} bytes. Check the path.")


def require_extra(extra: str) -> Any:
    """The module of an optional dependency."""
    try:
        return importlib.import_module(extra)
    except ImportError:
        raise ConformalError(
            f"This needs {extra}. Install conformal-spark with its [{extra}] extra."
        ) from None
