"""A whole calibration in memory, without Spark, and its JSON file."""

import json
import math
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple, Self

from conformal_spark.answers import STATUSES, Entry
from conformal_spark.errors import ConformalError, first_line
from conformal_spark.models.loading import Calibrated
from conformal_spark.settings.names import Grouping
from conformal_spark.settings.spec import Spec

MAX_THRESHOLDS = 500_000
_FORMAT, _VERSION = "conformal-spark calibration", 1
# A group's value in each column: a string, integer, boolean, date or None.
Key = tuple[Any, ...]


class GroupTable(NamedTuple):
    """One protected grouping. Each list has an entry for each alpha."""

    columns: Grouping
    groups: dict[Key, list[Entry]]
    otherwise: list[Entry]  # for an unseen group; for every row, if there are no columns


@dataclass(frozen=True)
class Portable:
    """`context` has the fields of the job's `Context`."""

    id: str
    run_id: str
    spec: Spec
    context: Mapping[str, Any]
    models: Calibrated
    tables: list[GroupTable]

    def to_json(self) -> str:
        """Strict JSON, with one line for each setting and each group."""
        head = {
            "format": _FORMAT,
            "version": _VERSION,
            "calibration_id": self.id,
            "run_id": self.run_id,
            "spec": self.spec.model_dump(mode="json"),
            "context": self.context,
            "model_hashes": self.models.hashes,
            "stored_models": {
                key: b64encode(one).decode() for key, one in self.models.payloads.items()
            },
        }
        lines = [f"  {_dumped(name)}: {_dumped(value)}," for name, value in head.items()]
        groupings = ",\n".join(map(self._grouping_json, self.tables))
        return "\n".join(["{", *lines, '  "groupings": [', groupings, "  ]", "}", ""])

    def _grouping_json(self, table: GroupTable) -> str:
        def levels(entries: list[Entry]) -> list[dict[str, Any]]:
            return [
                {"alpha": alpha, "status": STATUSES[entry.status]}
                | {slot: q if math.isfinite(q) else str(q) for slot, q in entry.thresholds.items()}
                for alpha, entry in zip(self.spec.alphas, entries, strict=True)
            ]

        groups = ",".join(
            "\n      " + _dumped({"key": key, "levels": levels(entries)})
            for key, entries in table.groups.items()
        )
        return (
            f'    {{"columns": {_dumped(table.columns)}, '
            f'"otherwise": {_dumped(levels(table.otherwise))}, "groups": [{groups}]}}'
        )

    @classmethod
    def from_json(cls, content: bytes, origin: str) -> Self:
        """`origin` names the file in errors."""
        try:
            stored = json.loads(content)
            if (stored["format"], stored["version"]) != (_FORMAT, _VERSION):
                raise ValueError(f"it is of version {stored['version']}, not {_VERSION}")
            spec, context = Spec(**stored["spec"]), stored["context"]
            tables = [_table(one, spec, context["key_types"]) for one in stored["groupings"]]
            if tuple(table.columns for table in tables) != spec.protected:
                raise ValueError("its groupings are not those of its spec")
            names = stored["calibration_id"], stored["run_id"]
            payloads = {key: b64decode(text) for key, text in stored["stored_models"].items()}
            return cls(*names, spec, context, Calibrated(stored["model_hashes"], payloads), tables)
        except (ValueError, KeyError, TypeError) as error:
            raise ConformalError(
                f"{origin} is not a calibration that this release exports ({first_line(error)}). "
                "Write it again with `conformal-spark export`, or upgrade conformal-spark."
            ) from None


def _dumped(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=date.isoformat)


def _table(stored: Mapping[str, Any], spec: Spec, kinds: Mapping[str, str]) -> GroupTable:
    columns = tuple(stored["columns"])

    def entries(levels: list[Mapping[str, Any]]) -> list[Entry]:
        if tuple(level["alpha"] for level in levels) != spec.alphas:
            raise ValueError("its alphas are not those of its spec")
        return [
            Entry({slot: float(one[slot]) for slot in spec.sides}, STATUSES.index(one["status"]))
            for one in levels
        ]

    def key(values: list[Any]) -> Key:
        return tuple(
            date.fromisoformat(value) if value and kinds[name] == "date" else value
            for name, value in zip(columns, values, strict=True)
        )

    groups = {key(group["key"]): entries(group["levels"]) for group in stored["groups"]}
    return GroupTable(columns, groups, entries(stored["otherwise"]))
