"""The one error that users are meant to see, and its way back from an executor."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# Spark reduces an executor's exception to text, so our messages travel between these marks.
OPEN, CLOSE = "[[conformal-spark:", ":conformal-spark]]"
_MARKED = re.compile(f"{re.escape(OPEN)}(.*?){re.escape(CLOSE)}", re.DOTALL)


class ConformalError(ValueError):
    """Bad configuration or input. The message names the cause and the remedy."""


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
    return line.split(" SQLSTATE")[0].strip(" ;.")[:400]


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def listed(names: Iterable[str], most: int = 20) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(name[:120] for name in names[:most]) + more
