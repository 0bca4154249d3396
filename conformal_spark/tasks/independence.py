"""Training, calibration and evaluation each need rows of their own."""

import json
from collections.abc import Callable, Collection
from itertools import combinations

from pyspark.sql import DataFrame, Row

from conformal_spark.errors import ConformalError
from conformal_spark.io.shared_rows import Selection, shared_rows, with_key_in
from conformal_spark.io.tables import RUN
from conformal_spark.settings import Source
from conformal_spark.tasks.job import Job

_APART = ("training", "calibration", "evaluation")


class Independence:
    """The inputs of one command, and of the stored steps that it builds on."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._calibrated_rows: int | None = None
        self._inputs = {
            name: Selection(job.spark, source, job.run_id)
            for name, source in job.config.inputs
            if source
        }
        # Why the audit cannot be trusted to pass.
        self.doubts: list[str] = []

    def use_stored(self, name: str, record: Row) -> None:
        """Take an input from a finished step, as that step read it."""
        job, run_id = self._job, record[RUN]
        self._inputs.pop(name, None)
        if record.input:
            self._inputs[name] = Selection(job.spark, Source(**json.loads(record.input)), run_id)
        else:  # Format 1 has only a hash, which one of the config's inputs may match.
            for _, source in job.config.inputs:
                if source and source.digest(run_id) == record.input_hash:
                    self._inputs[name] = Selection(job.spark, source, run_id)
        if name == "calibration":
            self._calibrated_rows = record.n_rows

    def check(self, used: Collection[str]) -> None:
        """Refuse rows that one of the `used` inputs shares with another."""
        present = [name for name in _APART if name in self._inputs]
        for fitted, later in combinations(present, 2):
            if fitted in used or later in used:
                self._refuse(fitted, later, lambda rows: rows)

    def check_late(self, scored: DataFrame, labels: DataFrame, key: tuple[str, ...]) -> None:
        """Late labels judge the scored rows that have one."""
        for fitted in ("training", "calibration"):
            for later in ("scoring", "labels"):
                if fitted in self._inputs and later in self._inputs:
                    self._refuse(
                        fitted,
                        later,
                        lambda rows: with_key_in(with_key_in(rows, scored, key), labels, key),
                    )

    def _refuse(self, fitted: str, later: str, judged: Callable[[DataFrame], DataFrame]) -> None:
        config, first, second = self._job.config, self._inputs[fitted], self._inputs[later]
        identifying = [config.label, *(config.inputs.labels.key if config.inputs.labels else ())]
        self._job.watch(fitted, first.rows)
        self._job.watch(later, second.rows)
        shared = shared_rows(second, first, identifying)
        if shared is None or shared.isEmpty() or not (count := judged(shared).count()):
            return
        calibrated = self._calibrated_rows if fitted == "calibration" else None
        if calibrated is not None and count <= first.rows().count() - calibrated:
            self.doubts.append(
                f"{count:,} judged rows pass the calibration's filter too, and may or may not have "
                "been added since. Give the calibration a `where` that later rows cannot pass."
            )
            return
        raise ConformalError(
            f"The {fitted} and {later} inputs share {count:,} row(s): they read the same files or "
            f"table ({second.source.name}), and those rows pass both filters. Rows that a model or "
            "a threshold was fitted on void the guarantee and flatter the audit. Give each input "
            "rows of its own, for example with `where`."
        )
