"""From a row's predictions and its groups' thresholds to its columns, on any engine."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from conformal_spark.outputs.base import Values
from conformal_spark.outputs.ops import Ops
from conformal_spark.settings.roles import output_column
from conformal_spark.settings.spec import Spec

# A status travels as its index here. Among a row's groups, the highest wins.
STATUSES = ("ok", "pooled", "small_group", "unseen_group", "empty", "invalid_input")
UNBOUNDED = ("small_group", "unseen_group")


class Entry(NamedTuple):
    """What a group gives its rows at one alpha."""

    thresholds: Values  # by slot
    status: Any

    def by_name(self) -> dict[str, Any]:
        """Each slot's threshold, and the status."""
        return {**self.thresholds, "status": self.status}


def output_names(spec: Spec, model_roles: Iterable[str]) -> list[str]:
    """The columns that scoring adds, before `calibration_id`."""
    answers = (name for names in spec.answer_columns for name in names.values())
    return [*map(output_column, model_roles), *answers]


def entry_without_lookup(is_marginal: bool, shared: Mapping[str, float | None]) -> Entry:
    """For an unseen group, or for all rows if there are no groups.

    `shared` has each slot's threshold of the pool, or of all rows, if there is a finite one.
    """
    if None in shared.values():
        status = "small_group" if is_marginal else "unseen_group"
    else:
        status = "ok" if is_marginal else "pooled"
    thresholds = {slot: math.inf if q is None else q for slot, q in shared.items()}
    return Entry(thresholds, STATUSES.index(status))


def highest(ops: Ops, entries: Sequence[Entry]) -> Entry:
    """A row in several protected groups must satisfy each of them."""
    thresholds = {
        slot: reduce(ops.maximum, (entry.thresholds[slot] for entry in entries))
        for slot in entries[0].thresholds
    }
    return Entry(thresholds, reduce(ops.maximum, (entry.status for entry in entries)))


def issue(ops: Ops, spec: Spec, roles: Values, entries: Sequence[Entry]) -> dict[str, Any]:
    """The values of `spec.answer_columns`, given one entry for each alpha."""
    output = spec.output_kind
    widest_first = sorted(range(len(entries)), key=spec.alphas.__getitem__)
    answers = output.answers(
        ops,
        [spec.at_level(level, roles) for level in widest_first],
        [entries[level].thresholds for level in widest_first],
    )
    is_usable, issued = output.is_usable(ops, roles), {}
    for level, (entry, names) in enumerate(zip(entries, spec.answer_columns, strict=True)):
        answer = answers[widest_first.index(level)]
        for part, value in answer.parts.items():
            issued[names[part]] = ops.where(is_usable, value, ops.missing)
        status = ops.where(answer.is_empty, STATUSES.index("empty"), entry.status)
        issued[names["status"]] = ops.where(is_usable, status, STATUSES.index("invalid_input"))
    return issued
