"""Training, calibration and evaluation each need rows of their own."""

import json
from collections.abc import Callable, Collection, Mapping
from itertools import combinations, product
from typing import NamedTuple, Self

from pyspark.sql import DataFrame, Row

from conformal_spark.errors import ConformalError
from conformal_spark.inputs.row_sample import Change, RowSample
from conformal_spark.inputs.selection import Selection
from conformal_spark.inputs.shared_rows import overlap, shared_rows, with_key_in
from conformal_spark.models.base import Model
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

    def use_models(self, models: Mapping[str, Model]) -> None:
        """Models that `train` fitted know their rows, whatever the config says today."""
        records = {model.trained_on for model in models.values()}
        known = [Use.stored(self._job, *json.loads(text)) for text in sorted(filter(None, records))]
        self._uses["training"] += known

    def check(self, used: Collection[str]) -> None:
        """Refuse rows that one of the `used` inputs shares with another."""
        for fitted, later in combinations(_APART, 2):
            if fitted in used or later in used:
                self._compare(fitted, later, lambda rows: rows)

    def check_late(self, scored: DataFrame, labels: DataFrame, key: tuple[str, ...]) -> None:
        """Late labels judge the scored rows that have one."""
        for fitted, later in product(("training", "calibration"), ("scoring", "labels")):
            self._compare(
                fitted, later, lambda rows: with_key_in(with_key_in(rows, scored, key), labels, key)
            )

    def _compare(self, fitted: str, later: str, judged: _Judged) -> None:
        for first, second in product(self._uses[fitted], self._uses[later]):
            if not overlap(first.selection, second.selection):
                continue
            self._job.watch(fitted, first.selection.rows)
            self._job.watch(later, second.selection.rows)
            count = self._count_shared(first.selection, second.selection, judged)
            is_shared = _is_shared(first, second.selection, count, judged)
            if is_shared:
                rows = f"{count:,} row(s)" if count else "rows"
                raise ConformalError(
                    f"The {fitted} and {later} inputs share {rows}, from the same files or table "
                    f"({second.selection.source.name}). Rows that a model or a threshold was "
                    "fitted on void the guarantee and flatter the audit. Give each input rows of "
                    "its own, for example with `where`."
                )
            doubt = (
                f"The {fitted}'s source has changed since, and its rows may or may not be among "
                "the judged ones. Leave those rows as they are, under a `where` that later rows "
                "cannot pass."
            )
            if is_shared is None and doubt not in self.doubts:
                self.doubts.append(doubt)

    def _count_shared(self, first: Selection, second: Selection, judged: _Judged) -> int:
        config = self._job.config
        key = config.inputs.labels.key if config.inputs.labels else ()
        shared = shared_rows(second, first, config.label, key)
        return 0 if shared is None or shared.isEmpty() else judged(shared).count()


def _is_shared(fitted: Use, later: Selection, count: int, judged: _Judged) -> bool | None:
    """`count` judged rows pass both filters today. None if that leaves it open."""
    if fitted.rows is None:
        return bool(count)
    sample = fitted.sample
    today = fitted.selection.rows(sample.needs if sample else None)
    change = sample.change_in(today) if sample else Change(lost=0, gained=0)
    if not change.lost and (not count or count > today.count() - fitted.rows):
        return bool(count)
    # Rows have come or gone, so the filter no longer tells which were fitted on.
    found = sample.is_among(judged(later.rows(sample.needs))) if sample else None
    # Expiry and a few corrections give no cause to doubt filters that part the rows.
    return bool(found) if not count and min(change) < _REWRITTEN else found
