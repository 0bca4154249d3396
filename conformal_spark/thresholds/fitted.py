"""A calibration as the steps pass it around: a spec, its context, models and thresholds."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.answers import output_names
from conformal_spark.errors import executor_errors
from conformal_spark.models.base import Model
from conformal_spark.models.loading import resolved
from conformal_spark.settings.names import distinct_names
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.context import Context
from conformal_spark.spark.derive import with_derived
from conformal_spark.thresholds.diagnostics import WidthChecks, check_widths
from conformal_spark.thresholds.fitting import essentials, fit_thresholds
from conformal_spark.thresholds.issuing import with_answers
from conformal_spark.thresholds.table import Thresholds
from conformal_spark.thresholds.unusable import check_band_order

# With the roles and the derived groups, these settings decide the thresholds and their meaning.
DEFINING = (
    *("label", "method", "alpha", "group_by", "also_protect", "tails", "delta", "bounds"),
    *("small_groups", "min_group_size", "whole_numbers"),
)
# Left out of the id unless they are set, so that ids from format 1 can be made again.
_AFTER_FORMAT_1 = ("whole_numbers",)


@dataclass(frozen=True)
class Fitted:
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
        named = (name for name in DEFINING if name not in _AFTER_FORMAT_1 or getattr(spec, name))
        identity: list[Any] = [spec.defining_derive, *(getattr(spec, name) for name in named)]
        identity += [models[r].sha256 if r in models else s for r, s in spec.roles.items()]
        identity += [context.key_types, thresholds.digest]
        digest = hashlib.sha256(json.dumps(identity).encode())
        return cls(spec, digest.hexdigest()[:12], context, thresholds, models, widths)

    @classmethod
    def restored(
        cls, spec: Spec, facts: Mapping[str, Any], table: DataFrame, models: Mapping[str, Model]
    ) -> Self:
        """From its row of `runs`, and its rows of `thresholds`."""
        context, thresholds = Context.stored(facts), Thresholds.of(table)
        return cls(resolved(spec, models), facts["calibration_id"], context, thresholds, models)

    @property
    def thresholds(self) -> DataFrame:
        """One row per grouping, group, alpha and side."""
        return self.stored.published(self.id)

    def transform(self, frame: DataFrame) -> DataFrame:
        """Every row once, with its intervals. Lazy; unusable rows are marked `invalid_input`."""
        keep = self.spec.keep
        frame = self.context.reproduced(frame, self.spec, keep or ())
        names = distinct_names(columns.own_names(frame) if keep is None else keep)
        carried = [columns.carried(frame, name) for name in names]
        scored = self.issue(frame, carried, also_added=["calibration_id"])
        return scored.withColumn("calibration_id", F.lit(self.id))

    def issue(
        self, frame: DataFrame, carried: Sequence[Column], also_added: Iterable[str] = ()
    ) -> DataFrame:
        """The carried columns and the answers of rows that `context.reproduced` has prepared."""
        added = [*output_names(self.spec, self.models), *also_added]
        columns.refuse_existing(frame.select(*carried), added)
        kinds = self.context.column_types
        return with_answers(frame, carried, self.spec, self.stored, self.models, kinds)
