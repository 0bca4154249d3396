"""Names of columns and groupings."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

Grouping = tuple[str, ...]
OVERALL = "overall"


@lru_cache(4096)
def folded(name: str) -> str:
    """Two column names are the same if these are."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def distinct_names(names: Iterable[str]) -> list[str]:
    """Each column once, however it is spelled."""
    return list({folded(name): name for name in names}.values())


def grouping_name(grouping: Grouping) -> str:
    return ",".join(grouping) or OVERALL


def mentions(sql: str, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name.casefold())}(?!\w)", sql.casefold()))


def asks_for_nan(sql: str, name: str) -> bool:
    """Such SQL finds all of the column's gaps as NaN. Any other finds them as null."""
    return bool(re.search(rf"(?i)\b(isnan|nanvl)\s*\(\s*`?{re.escape(name)}`?\s*[,)]", sql))


def columns_of(groupings: Iterable[Grouping]) -> Grouping:
    return tuple(dict.fromkeys(name for grouping in groupings for name in grouping))
