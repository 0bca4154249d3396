"""Find rows' groups among thresholds that are in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from conformal_spark.answers import Entry
from conformal_spark.serving.portable import GroupTable, Key
from conformal_spark.serving.values import as_codes, as_key

Places = tuple[NDArray, list[Entry]]


class Lookup:
    """One grouping's entries, by key and as arrays whose last place is for unseen groups."""

    def __init__(self, table: GroupTable, kinds: Mapping[str, str]) -> None:
        self._table, self._kinds = table, kinds
        self._places = {key: place for place, key in enumerate(table.groups)}
        self._levels = [
            Entry(
                {s: np.array([e.thresholds[s] for e in entries]) for s in entries[0].thresholds},
                np.array([entry.status for entry in entries], np.int8),
            )
            for entries in zip(*table.groups.values(), table.otherwise, strict=True)
        ]

    def of_row(self, row: Mapping[str, Any]) -> list[Entry]:
        """One row's entry at each alpha."""
        key = tuple(as_key(row[name], name, self._kinds[name]) for name in self._table.columns)
        return self._table.groups.get(key, self._table.otherwise)

    def places(self, given: Mapping[str, pd.Series]) -> Places | None:
        """Each row's code, and at each alpha each code's entry. Only distinct keys are sought."""
        codes: NDArray | None = None
        keys: list[Key] = []
        for name in self._table.columns:
            own, distinct = as_codes(given[name])
            values = [as_key(value, name, self._kinds[name]) for value in distinct]
            if codes is None:
                codes, keys = own, [(value,) for value in values]
                continue
            size = len(values)
            # The remainders turn -1 into the last position.
            first, second = codes.astype(np.int64) % len(keys), own.astype(np.int64) % size
            codes, pairs = pd.factorize(first * size + second)
            keys = [(*keys[pair // size], values[pair % size]) for pair in pairs.tolist()]
        if codes is None:
            return None
        at = np.array([self._places.get(key, -1) for key in keys], np.intp)
        return codes, _taken(self._levels, at)

    def entries(self, places: Places | None, block: slice) -> list[Entry]:
        """At each alpha, the entries of a block of the rows."""
        if places is None:
            return self._table.otherwise
        codes, by_code = places
        return _taken(by_code, codes[block].astype(np.intp, copy=False))


def _taken(levels: list[Entry], at: NDArray) -> list[Entry]:
    return [
        Entry({slot: q.take(at) for slot, q in level.thresholds.items()}, level.status.take(at))
        for level in levels
    ]
