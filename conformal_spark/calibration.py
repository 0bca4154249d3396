"""A calibration: a spec and its thresholds, ready to score and evaluate."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.audit.coverage import segment_counts
from conformal_spark.audit.discovery import discover
from conformal_spark.audit.verdicts import coverage_table
from conformal_spark.errors import ConformalError, executor_errors
from conformal_spark.models.base import Model
from conformal_spark.models.loading import resolved
from conformal_spark.settings.spec import Spec, folded
from conformal_spark.spark import columns
from conformal_spark.spark.context import Context
from conformal_spark.spark.derive import with_derived
from conformal_spark.thresholds.diagnostics import WidthChecks, check_widths
from conformal_spark.thresholds.fitting import essentials, fit_thresholds
from conformal_spark.thresholds.issuing import output_names, with_answers
from conformal_spark.thresholds.table import Thresholds
from conformal_spark.thresholds.unusable import check_band_order, check_evaluated_rows

# With the roles and the derived groups, these settings decide the thresholds and their meaning.
DEFINING = (
    *("label", "method", "alpha", "group_by", "also_protect", "tails", "delta", "bounds"),
    *("small_groups", "min_group_size"),
)


@dataclass(frozen=True)
class Calibration:
    spec: Spec
    id: str
    context: Context
    stored: Thresholds = field(repr=False)
    models: Mapping[str, Model] = field(repr=False)
    widths: WidthChecks = field(default=WidthChecks())

    @classmethod
    def fit(cls, frame: DataFrame, spec: Spec, models: Mapping[str, Model]) -> Self:
        spec = resolved(spec, models)
        frame = with_derived(frame, spec, spec.interval_inputs)
        context = Context.of(frame, spec)
        rows = essentials(frame, spec, models)
        if models:
            rows = rows.persist()
        try:
            with executor_errors():
                if models:
                    rows.count()  # in parallel, before the probe reads from a single task
                if spec.method == "cqr":
                    check_band_order(rows, "calibration")
                thresholds = fit_thresholds(rows, spec)
                widths = check_widths(rows, spec, thresholds)
        finally:
            if models:
                rows.unpersist()
        # The id names the content, so that a retry writes the very same rows.
        identity: list[Any] = [spec.defining_derive, *(getattr(spec, name) for name in DEFINING)]
        identity += [models[r].sha256 if r in models else s for r, s in spec.roles.items()]
        identity += [context.key_types, thresholds.digest]
        digest = hashlib.sha256(json.dumps(identity).encode())
        return cls(spec, digest.hexdigest()[:12], context, thresholds, models, widths)

    @property
    def thresholds(self) -> DataFrame:
        """One row per grouping, group, alpha and side."""
        return self.stored.published(self.id)

    def transform(self, frame: DataFrame) -> DataFrame:
        """Every row once, with its intervals. Lazy; unusable rows are marked `invalid_input`."""
        keep = self.spec.keep
        frame = self.context.reproduced(frame, self.spec, keep or ())
        names = _distinct(columns.own_names(frame) if keep is None else keep)
        carried = [columns.carried(frame, name) for name in names]
        scored = self._issue(frame, carried, also_added=["calibration_id"])
        return scored.withColumn("calibration_id", F.lit(self.id))

    def evaluate(self, frame: DataFrame, tolerance: float | None = None) -> DataFrame:
        """The coverage table of labelled rows that played no part in training or calibration."""
        return self.coverage_of(self.issue_for_audit(frame), tolerance)

    def discover(self, frame: DataFrame, tolerance: float | None = None) -> DataFrame:
        """Under-covered slices of the spec's `discover` columns: measured, not guaranteed."""
        with executor_errors():
            issued = self.issue_for_audit(frame).localCheckpoint(eager=False)
        return self.discoveries_of(issued, tolerance)

    def issue_for_audit(self, frame: DataFrame) -> DataFrame:
        """Intervals beside only the columns that an audit reads."""
        audited = [*self.spec.key_columns, *self.spec.discover]
        frame = self.context.reproduced(frame, self.spec, audited)
        names = _distinct([self.spec.label, *audited])
        return self._issue(frame, [columns.column(frame, name) for name in names])

    def coverage_of(self, issued: DataFrame, tolerance: float | None) -> DataFrame:
        with executor_errors():
            counts = segment_counts(issued, self.spec, self.stored, self.spec.reported)
            coverage = coverage_table(counts, self.spec, self.id, tolerance)
        check_evaluated_rows(coverage, self.spec)
        return coverage

    def discoveries_of(self, issued: DataFrame, tolerance: float | None) -> DataFrame:
        if not self.spec.discover:
            raise ConformalError("There are no columns to search. List them under `discover`.")
        with executor_errors():
            found = discover(issued, self.spec, self.stored, tolerance)
        return found.select(F.lit(self.id).alias("calibration_id"), "*")

    def _issue(
        self, frame: DataFrame, carried: Sequence[Column], also_added: Iterable[str] = ()
    ) -> DataFrame:
        added = [*output_names(self.spec, self.models), *also_added]
        columns.refuse_existing(frame.select(*carried), added)
        kinds = self.context.column_types
        return with_answers(frame, carried, self.spec, self.stored, self.models, kinds)


def _distinct(names: Iterable[str]) -> Iterable[str]:
    return {folded(name): name for name in names}.values()
