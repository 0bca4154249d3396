"""The `runs` table: which steps have finished, and which calibration a run may use."""

from collections.abc import Mapping

from pyspark.sql import Row

from conformal_spark.errors import ConformalError
from conformal_spark.io.store import Store
from conformal_spark.io.tables import FORMAT_VERSION, RUN
from conformal_spark.spec import folded


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        runs = store.read("runs")
        self._records = [] if runs is None else runs.drop("started_at", "finished_at").collect()
        newest = max((record.format_version or 0 for record in self._records), default=0)
        if newest > FORMAT_VERSION:
            raise ConformalError(
                f"{store.name} has format_version {newest}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade conformal-spark, or choose another output."
            )

    def finished(self, step: str) -> dict[str, Row]:
        return {record[RUN]: record for record in self._records if record.step == step}

    def calibration_for(self, run_id: str, pinned: str | None) -> Row:
        """The pinned calibration, or the newest at or before `run_id`. It must be finished."""
        finished = self.finished("calibrate")
        begun = {*finished, *self._store.run_ids("thresholds")}
        chosen = pinned or max((run for run in begun if run <= run_id), default=None)
        if chosen is None or chosen not in begun:
            wanted = f"with run id '{pinned}'" if pinned else f"at or before run id '{run_id}'"
            later = (
                f", or pin one with --calibration (the newest is '{max(begun)}')" if begun else ""
            )
            raise ConformalError(
                f"{self._store.name} has no calibration {wanted}. "
                f"Run `conformal-spark calibrate` first{later}."
            )
        if chosen not in finished:
            raise half_written("calibrate", chosen)
        return finished[chosen]

    def refuse_changed_types(self, run_id: str, types: Mapping[str, str]) -> None:
        """All runs share the `intervals` table, so a column keeps the type that it first had."""
        for other, record in self.finished("score").items():
            known = {folded(name): kind for name, kind in record.column_types.items()}
            for name, kind in types.items():
                if other != run_id and known.get(folded(name), kind) != kind:
                    raise changed_type(name, kind, known[folded(name)])


def changed_type(name: str, kind: str, stored: str) -> ConformalError:
    return ConformalError(
        f"Column '{name}' is {kind} now but {stored} in the stored intervals. Give it that type, "
        "upstream or with `types` on the input; leave it out of `keep`; or choose a new output."
    )


def half_written(step: str, run_id: str) -> ConformalError:
    other = ", or pin another with --calibration" if step == "calibrate" else ""
    return ConformalError(
        f"The {step} step of run '{run_id}' is half-written: it was interrupted or is finishing "
        f"now. Run {step} again with that run id{other}."
    )
