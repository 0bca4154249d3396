"""Run ids: which are valid, how they sort, and what time they stand for."""

import re
from datetime import UTC, datetime

from conformal_spark.errors import ConformalError

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"[T ]\d\d(:?\d\d){0,2}(\.\d+)?(Z|[-+]\d\d:?\d\d)?"
_DATED = re.compile(rf"(?<!\d){_DATE}({_TIME})?(?!\d)")
_COMPACT_DATE = re.compile(r"(?<!\d)(20\d\d)(0[1-9]|1[0-2])([0-3]\d)((?:\d\d){0,3})(?!\d)")
_OTHER_MARKS = re.compile(r"(?<!\d)(20\d\d)([_/.])(\d\d)\2(\d\d)(?!\d)")
_UNDERSCORED_TIME = re.compile(rf"({_DATE})_(([01]\d|2[0-3])([0-5]\d){{1,2}})(?!\d)")
_YEAR_LAST = re.compile(r"(?<!\d)\d\d?[-./_]\d\d?[-./_]20\d\d(?!\d)")
_FORMAT = "%Y-%m-%dT%H:%M:%S.%fZ"
# Text and numbers in turn, starting with text.
SortKey = tuple[str | int, ...]


def now() -> str:
    return datetime.now(UTC).strftime(_FORMAT)


def checked(run_id: str) -> str:
    run_id = str(run_id)  # The API may be given a number or a date.
    if not re.fullmatch(r"[!-~]([ -~]{0,78}[!-~])?", run_id) or run_id.startswith("__"):
        raise ConformalError(
            f"{run_id!r:.100} cannot be a run id. Use 1 to 80 printable ASCII characters that do "
            "not start with __, such as 2026-03-01."
        )
    return run_id


def moment(run_id: str) -> datetime | None:
    """The time that an ISO date or timestamp in the id names; UTC unless it says otherwise."""
    if (written := _DATED.search(_with_dashes(run_id))) is None:
        return None
    try:
        found = datetime.fromisoformat(written.group())
        return found.replace(tzinfo=found.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def sort_key(run_id: str) -> SortKey:
    """Numbers sort by value, v9 before v10, and times by the instant, however spelled."""
    text = _with_dashes(run_id)
    if at := moment(run_id):
        text = _DATED.sub(at.strftime(_FORMAT).removesuffix("T00:00:00.000000Z"), text, count=1)
    pieces = re.split(r"(\d+)", text.lower())
    return tuple(int(piece) if index % 2 else piece for index, piece in enumerate(pieces))


def order(run_id: str) -> tuple[SortKey, str]:
    """For sorting: `7` and `007` are different runs."""
    return sort_key(run_id), run_id


def is_after(other: str, run_id: str) -> bool:
    """Whether `other` is in this run's future. A date covers its whole day."""
    theirs, ours = moment(other), moment(run_id)
    if not (theirs and ours):
        return sort_key(other) > sort_key(run_id)
    if re.search(_DATE + _TIME, _with_dashes(run_id)):
        return theirs > ours
    if theirs == ours and in_sequence(other, run_id) and _after_date(run_id):
        return sort_key(other) > sort_key(run_id)
    return theirs.date() > ours.date()


def has_higher_numbers(other: str, run_id: str) -> bool:
    """As cal-v12 has beside score-v10, whose text sorts after it."""
    theirs, ours = sort_key(other)[1::2], sort_key(run_id)[1::2]
    return len(theirs) == len(ours) and theirs > ours and not (moment(other) or moment(run_id))


def in_sequence(first: str, second: str) -> bool:
    """Whether the ids are of one series: `v9` and `v10` are; `old` and `new` are not."""
    if moment(first) or moment(second):
        return _before_date(first) == _before_date(second)
    # A suffix may follow the last number, as in v9-fix.
    texts = zip(sort_key(first)[:-1:2], sort_key(second)[:-1:2], strict=False)
    are_equal = [a == b for a, b in texts]
    return bool(are_equal) and all(are_equal)


def has_year_last(run_id: str) -> bool:
    """Such a date sorts by its day or by its month."""
    return moment(run_id) is None and bool(_YEAR_LAST.search(run_id))


def _before_date(run_id: str) -> str | None:
    return _DATED.split(_with_dashes(run_id))[0].lower() if moment(run_id) else None


def _after_date(run_id: str) -> str:
    return _DATED.split(_with_dashes(run_id))[-1]


def _with_dashes(run_id: str) -> str:
    def spelled(found: re.Match[str]) -> str:
        year, month, day, time = found.groups()
        return f"{year}-{month}-{day}" + (time and f"T{time}")

    dashed = _OTHER_MARKS.sub(r"\1-\3-\4", _COMPACT_DATE.sub(spelled, run_id))
    return _UNDERSCORED_TIME.sub(r"\1T\2", dashed)
