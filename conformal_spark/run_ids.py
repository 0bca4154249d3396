"""Run ids: which are valid, how they sort, and what time they stand for."""

import re
from datetime import UTC, datetime

from conformal_spark.errors import ConformalError

_DATE = r"\d{4}-\d\d-\d\d"
_COMPACT_DATE = re.compile(r"^(20\d\d)(0[1-9]|1[0-2])([0-3]\d)(?!\d)")
_FORMAT = "%Y-%m-%dT%H:%M:%S.%fZ"
# Text and numbers in turn, starting with text.
SortKey = tuple[str | int, ...]


def now() -> str:
    return datetime.now(UTC).strftime(_FORMAT)


def checked(run_id: str) -> str:
    if not re.fullmatch(r"[!-~]([ -~]{0,78}[!-~])?", run_id) or run_id.startswith("__"):
        raise ConformalError(
            f"{run_id!r:.100} cannot be a run id. Use 1 to 80 printable ASCII characters that do "
            "not start with __, such as 2026-03-01."
        )
    return run_id


def moment(run_id: str) -> datetime | None:
    """The time that an ISO date or timestamp names; UTC unless it says otherwise."""
    text = _with_dashes(run_id)
    if not re.fullmatch(rf"{_DATE}([T ]\d.*)?", text):
        return None
    try:
        found = datetime.fromisoformat(text)
        return found.replace(tzinfo=found.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def sort_key(run_id: str) -> SortKey:
    """Numbers sort by value, v9 before v10, and times by the instant, however spelled."""
    at = moment(run_id)
    text = at.strftime(_FORMAT).removesuffix("T00:00:00.000000Z") if at else _with_dashes(run_id)
    pieces = re.split(r"(\d+)", text.lower())
    return tuple(int(piece) if index % 2 else piece for index, piece in enumerate(pieces))


def order(run_id: str) -> tuple[SortKey, str]:
    """For sorting: `7` and `007` are different runs."""
    return sort_key(run_id), run_id


def horizon(run_id: str) -> SortKey:
    """The last key that is not in this run's future. A date covers its whole day."""
    key = sort_key(run_id)
    return (*key[:-1], "\x7f") if re.search(f"{_DATE}$", _with_dashes(run_id)) else key


def in_sequence(first: str, second: str) -> bool:
    """Whether the ids tell which came first: `v9` and `v10` do; `old` and `new` do not."""
    dated = [bool(re.match(_DATE, _with_dashes(run_id))) for run_id in (first, second)]
    if any(dated):
        return all(dated)
    for index, (a, b) in enumerate(zip(sort_key(first), sort_key(second), strict=False)):
        if a != b:
            return isinstance(a, int) or (index > 0 and "" in (a, b))
    return True


def _with_dashes(run_id: str) -> str:
    return _COMPACT_DATE.sub(r"\1-\2-\3", run_id)
