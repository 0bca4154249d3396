"""The `runs` table: which steps have finished, and which calibration a run may use."""

import json
import math
import re
from collections.abc import Iterable
from functools import cached_property
from urllib.parse import unquote

from pyspark.sql import DataFrame, Row

from conformal_spark.errors import ConformalError
from conformal_spark.settings import run_ids
from conformal_spark.settings.names import folded
from conformal_spark.settings.spec import Spec
from conformal_spark.spark.failures import SPARK_ERRORS
from conformal_spark.store.base import Store
from conformal_spark.store.tables import RUN, TABLE_OF, refuse_later_format

_STEP_FOLDER = re.compile(rf"\S+/{RUN}=[^/]+/step=\w+")


def stored_spec(record: Row) -> Spec:
    return Spec(**json.loads(record.spec))


def newest(ids: Iterable[str]) -> str:
    return max(ids, key=run_ids.order)


def _read_runs(store: Store) -> list[Row]:
    runs = store.read("runs")
    try:
        return [] if runs is None else runs.drop("started_at", "finished_at").collect()
    except SPARK_ERRORS as error:
        if (folder := _STEP_FOLDER.search(str(error))) is None:
            raise
        raise ConformalError(
            f"The record in {unquote(folder.group())} cannot be read. Restore that folder, or "
            "delete it and repeat that step of the run."
        ) from None


class History:
    def __init__(self, store: Store) -> None:
        self._store, self._records = store, _read_runs(store)
        refuse_later_format(
            store.name, max((record.format_version or 0 for record in self._records), default=0)
        )

    def finished(self, step: str) -> dict[str, Row]:
        return {record[RUN]: record for record in self._records if record.step == step}

    @cached_property
    def calibrated_at(self) -> dict[str, float]:
        """When each calibration was finished, in seconds since 1970."""
        runs = self._store.read("runs")
        assert runs is not None
        times = runs.where("step = 'calibrate'").selectExpr(RUN, "unix_micros(finished_at) / 1e6")
        return dict(map(tuple, times.collect()))

    def rows_of(self, record: Row) -> DataFrame:
        """What a finished step wrote to its table, if all of it is there and nothing else."""
        rows = self._store.read(TABLE_OF[record.step], record[RUN])
        if rows is None:
            raise half_written(record.step, record[RUN])
        counts = rows.groupBy("calibration_id").count().collect()
        if list(map(tuple, counts)) != [(record.calibration_id, record.n_written)]:
            raise half_written(record.step, record[RUN])
        return rows

    def pinned_calibration(self, run_id: str) -> Row:
        if run_id not in self._begun():
            raise self._no_calibration(f"with run id '{run_id}'")
        if (record := self.finished("calibrate").get(run_id)) is None:
            raise half_written("calibrate", run_id)
        return record

    def newest_calibration(self) -> Row:
        """By run id where those are of one series, and otherwise the one that was made last."""
        if not (begun := self._begun()):
            raise self._no_calibration("at all")
        last = newest(begun)
        if run_ids.has_year_last(last) or not all(run_ids.in_sequence(r, last) for r in begun):
            made = self.calibrated_at if self.finished("calibrate") else {}
            last = max(begun, key=lambda run: made.get(run, math.inf))
        return self.pinned_calibration(last)

    def calibration_for(self, run_id: str, is_given: bool) -> Row:
        """The run's own calibration, or the last one that is not in its future."""
        begun = self._begun()
        if run_id in begun:
            return self.pinned_calibration(run_id)
        if run_ids.has_year_last(run_id):
            raise ConformalError(
                f"The run id '{run_id}' does not tell which calibrations are before it. Spell "
                "dates as 2026-03-01, or choose one with --calibration."
            )
        if not (earlier := [run for run in begun if not run_ids.is_after(run, run_id)]):
            raise self._no_calibration(f"at or before run id '{run_id}'")
        series = [run for run in earlier if run_ids.in_sequence(run, run_id)]
        chosen = newest(series or earlier)
        record = self.pinned_calibration(chosen)
        if is_given and series:
            return record
        if len(earlier) > 1 and run_ids.has_higher_numbers(chosen, run_id):
            raise ConformalError(
                f"The calibration '{chosen}' may be in the future of run '{run_id}'. Choose one "
                "with --calibration, and keep to dates or to one numbered name, such as v9 and v10."
            )
        for other, made in self.calibrated_at.items():
            if other in earlier:
                is_placed = run_ids.in_sequence(other, chosen)
            else:
                is_placed = bool(run_ids.moment(other) and run_ids.moment(run_id))
            if made > self.calibrated_at[chosen] and not is_placed:
                raise ConformalError(
                    f"The calibration '{other}' was made after '{chosen}', but its id does not "
                    f"tell whether it is meant for run '{run_id}'. Choose one with --calibration, "
                    "and keep to dates or to one numbered name, such as v9 and v10."
                )
        return record

    def _begun(self) -> set[str]:
        return {*self.finished("calibrate"), *self._store.run_ids("thresholds")}

    def _no_calibration(self, wanted: str) -> ConformalError:
        begun = self._begun()
        pin = f", or pin one with --calibration (the last is '{newest(begun)}')" if begun else ""
        return ConformalError(
            f"{self._store.name} has no calibration {wanted}. "
            f"Run `conformal-spark calibrate` first{pin}."
        )

    def refuse_other_label(self, run_id: str, label: str) -> None:
        for record in self._records:
            if record[RUN] == run_id and folded(other := stored_spec(record).label) != folded(
                label
            ):
                raise ConformalError(
                    f"Run '{run_id}' in {self._store.name} is for the label '{other}', and a run "
                    f"for '{label}' would replace it. Give each label an output of its own."
                )

    def interval_types(self, besides: str) -> dict[str, str]:
        """The columns of the other runs' intervals, which all share one table."""
        scored = self.finished("score")
        known = [record.column_types for run, record in scored.items() if run != besides]
        # A voided step has no record, but its rows stay.
        for run in set(self._store.run_ids("intervals")) - {besides, *scored}:
            if (rows := self._store.read("intervals", run)) is not None:
                known.append(dict(rows.dtypes))
        known.append(self._store.declared_types("intervals"))
        return {
            folded(name): kind for types in known for name, kind in types.items() if name != RUN
        }


def half_written(step: str, run_id: str) -> ConformalError:
    other = ", or pin another with --calibration" if step == "calibrate" else ""
    return ConformalError(
        f"The {step} step of run '{run_id}' is half-written: it was interrupted, is finishing "
        f"now, or has lost or gained files. Run {step} again with that run id{other}."
    )
