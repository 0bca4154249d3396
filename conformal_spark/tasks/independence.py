"""Training, calibration and evaluation each need rows of their own."""

import json
from collections.abc import Callable, Collection, Iterable
from itertools import combinations, product
from typing import NamedTuple, Self

from pyspark.sql import DataFrame, Row

from conformal_spark.errors import ConformalError
from conformal_spark.inputs.row_sample import Change, RowSample
from conformal_spark.inputs.selection import Selection
from conformal_spark.inputs.shared_rows import overlap, shared_rows, with_key_in, with_label
from conformal_spark.settings.job import Source
from conformal_spark.store.tables import RUN
from conformal_spark.tasks.job import Job

_APART = ("training", "calibration", "evaluation")
_REWRITTEN = 0.1
_Judged = Callable[[DataFrame], DataFrame]


class Use(NamedTuple):
    """A use of an input. An earlier command's has the number of its rows, and a sample."""

    selection: Selection
    rows: int | None = None
    sample: RowSample | None = None

    def to_json(self) -> str:
        assert self.sample
        selection = self.selection
        # Otherwise the same rows would give another model file on each day.
        run_id = selection.run_id if ":run_id" in (selection.source.where or "") else ""
        return json.dumps([selection.to_store(), run_id, self.rows, self.sample.to_json()])

    @classmethod
    def stored(
        cls, job: Job, source: str, run_id: str, rows: int | None, sample: str | None
    ) -> Self:
        selection = Selection(job.spark, Source(**json.loads(source)), run_id)
        return cls(selection, rows, RowSample.from_json(sample) if sample else None)


class Independence:
    """The inputs of one command, and of the stored steps and models that it builds on."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._uses = {
            name: [Use(job.selection(name))] if source else [] for name, source in job.config.inputs
        }
        # Why the audit cannot be trusted to pass.
        self.doubts: list[str] = []

    def use_stored(self, name: str, record: Row) -> None:
        """Take an input from a finished step, as that step read it."""
        job, run_id = self._job, record[RUN]
        self.use_training(record.trained_on or ())
        if record.input:
            use = Use.stored(job, record.input, run_id, record.n_rows, record.row_sample)
            self._uses[name] = [use]
            return
        # Format 1 has only a hash, which one of the config's inputs may match.
        self._uses[name] = [
            Use(Selection(job.spark, source, run_id), record.n_rows)
            for _, source in job.config.inputs
            if source and source.digest(run_id) == record.input_hash
        ][:1]

    def use_training(self, records: Iterable[str]) -> None:
        """Models that `train` fitted know their rows, whatever the config says today."""
        self._uses["training"] += [Use.stored(self._job, *json.loads(text)) for text in records]

    def check(self, used: Collection[str]) -> None:
        """Refuse rows that one of the `used` inputs shares with another."""
        for fitted, later in combinations(_APART, 2):
            if fitted in used or later in used:
                self._compare(fitted, later, lambda rows: rows)

    def check_late(self, scored: DataFrame, labels: DataFrame, key: tuple[str, ...]) -> None:
        """Late labels judge the scored rows that have one."""

        def judged(rows: DataFrame) -> DataFrame:
            return with_key_in(with_key_in(rows, scored, key), labels, key)

        # Their sources may have moved on, but these rows are at hand.
        at_hand = with_label(scored, labels, key, self._job.config.label)
        for fitted, later in product(("training", "calibration"), ("scoring", "labels")):
            self._compare(fitted, later, judged, at_hand)

    def _compare(
        self, fitted: str, later: str, judged: _Judged, at_hand: DataFrame | None = None
    ) -> None:
        for first, second in product(self._uses[fitted], self._uses[later]):
            count, is_shared = 0, None
            if overlap(first.selection, second.selection):
                self._job.watch(fitted, first.selection.rows)
                self._job.watch(later, second.selection.rows)
                count = self._count_shared(first.selection, second.selection, judged)
                is_shared = _is_shared(first, second.selection, count, judged, at_hand)
                # Rows cannot be matched by a label that only one view rounds or converts.
                label = self._job.config.label
                if first.selection.computes(label) != second.selection.computes(label):
                    is_shared = is_shared or None
            elif first.sample and at_hand and _was_one_source(first.selection, second.selection):
                is_shared = _is_among(first.sample, at_hand, is_suspect=False)
            else:
                continue
            if is_shared:
                rows = f"{count:,} row(s)" if count else "rows"
                raise ConformalError(
                    f"The {fitted} and {later} inputs share {rows}, from the same files or table "
                    f"({second.selection.source.name}). Rows that a model or a threshold was "
                    "fitted on void the guarantee and flatter the audit. Give each input rows of "
                    "its own, for example with `where`."
                )
            doubt = (
                f"The {fitted} rows may or may not be among the {later} rows, since their source "
                "has changed or a view changes them. Part them by a `where` on one table, and "
                "leave them as they are."
            )
            if is_shared is None and doubt not in self.doubts:
                self.doubts.append(doubt)

    def _count_shared(self, first: Selection, second: Selection, judged: _Judged) -> int:
        config = self._job.config
        key = config.inputs.labels.key if config.inputs.labels else ()
        shared = shared_rows(second, first, config.label, key)
        return 0 if shared is None or shared.isEmpty() else judged(shared).count()


def _was_one_source(first: Selection, second: Selection) -> bool:
    return first.source.selection[0] == second.source.selection[0]


def _is_shared(
    fitted: Use, later: Selection, count: int, judged: _Judged, at_hand: DataFrame | None
) -> bool | None:
    """`count` judged rows pass both filters today. None if it stays open."""
    if fitted.rows is None:
        return bool(count)
    sample = fitted.sample
    today = fitted.selection.rows(sample.needs if sample else None)
    change = sample.change_in(today) if sample else Change(lost=0, gained=0)
    if not change.lost and (not count or count > today.count() - fitted.rows):
        return bool(count)
    if sample is None:
        return None
    # Rows have come or gone, so the filter no longer tells which were fitted on. But expiry and
    # a few corrections give no cause to doubt filters that part the rows.
    is_suspect = bool(count) or min(change) >= _REWRITTEN
    from_source = _is_among(sample, judged(later.rows(sample.needs)), is_suspect)
    return (at_hand and _is_among(sample, at_hand, is_suspect=False)) or from_source


def _is_among(sample: RowSample, rows: DataFrame, is_suspect: bool) -> bool | None:
    found = sample.found_in(rows)
    if found.get("whole") or found.get("label"):
        return True
    # The same features and predictions may also be the same shops on another day.
    is_cleared = "whole" in found and not found.get("others")
    return None if is_suspect and not is_cleared else False
