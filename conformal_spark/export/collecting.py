"""Bring a calibration's thresholds to the driver."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict
from datetime import date
from typing import Any

from conformal_spark.answers import STATUSES, Entry
from conformal_spark.errors import ConformalError
from conformal_spark.models.loading import Calibrated
from conformal_spark.serving.portable import MAX_THRESHOLDS, GroupTable, Portable
from conformal_spark.settings.names import Grouping, grouping_name
from conformal_spark.spark.expressions import analyse
from conformal_spark.spark.frames import sql_text
from conformal_spark.thresholds.fitted import Fitted

# The table holds keys as text.
_PARSERS: dict[str, Callable[[str], Any]] = {
    "string": str,
    "bigint": int,
    "boolean": "true".__eq__,
    "date": date.fromisoformat,
}


def portable(fitted: Fitted, run_id: str, models: Calibrated) -> Portable:
    """Refuses a calibration that is too large for one machine's file."""
    if (rows := fitted.stored.rows) > MAX_THRESHOLDS:
        raise ConformalError(
            f"The calibration has {rows:,} thresholds, and an export holds up to "
            f"{MAX_THRESHOLDS:,}. Score with Spark, or use fewer groups or alphas."
        )
    tables = [_table(fitted, grouping) for grouping in fitted.spec.protected]
    context = asdict(fitted.context) | {"derive_types": _derive_types(fitted)}
    return Portable(fitted.id, run_id, fitted.spec, context, models, tables)


def _derive_types(fitted: Fitted) -> dict[str, str]:
    """With the derived columns' own types, since later entries read those too."""
    read = dict(fitted.context.derive_types)
    found = analyse(fitted.stored.table.sparkSession, read, fitted.spec.defining_derive)
    return (
        read | {name: kind.simpleString() for name, kind in found.types.items()} if found else read
    )


def _table(fitted: Fitted, grouping: Grouping) -> GroupTable:
    spec, stored = fitted.spec, fitted.stored
    otherwise = [stored.otherwise(grouping, alpha, spec.sides) for alpha in spec.alphas]
    if not grouping:
        return GroupTable(grouping, {}, otherwise)
    own = stored.table.where(f"grouping = {sql_text(grouping_name(grouping))} AND status != 'pool'")
    found: dict[Any, dict[Any, Any]] = defaultdict(dict)
    for row in own.select("group_key", "alpha", "side", "threshold", "status").collect():
        texts = ((row.group_key[name], fitted.context.key_types[name]) for name in grouping)
        key = tuple(text if text is None else _PARSERS[kind](text) for text, kind in texts)
        found[key][row.alpha, row.side] = row

    def entry(rows: Mapping[Any, Any], alpha: float) -> Entry:
        thresholds = {side: rows[alpha, side].threshold for side in spec.sides}
        return Entry(thresholds, max(STATUSES.index(rows[alpha, s].status) for s in spec.sides))

    in_order = sorted(found, key=lambda key: [(value is None, value) for value in key])
    groups = {key: [entry(found[key], alpha) for alpha in spec.alphas] for key in in_order}
    return GroupTable(grouping, groups, otherwise)
