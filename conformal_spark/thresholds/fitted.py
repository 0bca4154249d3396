"""A calibration as the steps pass it around: a spec, its context, models and thresholds."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Self

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.answers import output_names
from conformal_spark.errors import executor_errors
from conformal_spark.models.base import Model
from conformal_spark.models.loading import resolved
from conformal_spark.models.python_model import PythonModel
from conformal_spark.settings.names import distinct_names
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.context import Context
from conformal_spark.spark.derive import with_derived
from conformal_spark.spark.predictions import with_bins, with_predictions
from conformal_spark.thresholds.diagnostics import WidthChecks, check_widths
from conformal_spark.thresholds.familiar import Familiar, familiar_values, from_json
from conformal_spark.thresholds.fitting import essentials, fit_thresholds, row_counts
from conformal_spark.thresholds.issuing import with_answers
from conformal_spark.thresholds.set_aside import learning
from conformal_spark.thresholds.table import Thresholds
from conformal_spark.thresholds.unusable import check_band_order

_IN_EVERY_ID = (
    *("label", "method", "alpha", "group_by", "also_protect", "tails", "delta", "bounds"),
    *("small_groups", "min_group_size"),
)
# With the roles and the derived or binned groups, these decide the thresholds and their meaning.
DEFINING = (*_IN_EVERY_ID, "whole_numbers")
# With its file and its features, these decide a model's values.
FEEDING = ("output", "categories", "learn_from", "null_as_none")


@dataclass(frozen=True)
class Fitted:
    spec: Spec
    id: str
    context: Context
    stored: Thresholds = field(repr=False)
    models: Mapping[str, Model] = field(repr=False)
    widths: WidthChecks = field(default=WidthChecks())
    rows_set_aside: int = 0
    familiar: Mapping[str, Familiar] = field(default_factory=dict, repr=False)

    @classmethod
    def fit(cls, frame: DataFrame, spec: Spec, models: Mapping[str, Model]) -> Self:
        spec = resolved(spec, models)
        frame = with_derived(frame, spec, spec.interval_inputs)
        context = Context.of(frame, spec)
        kinds = context.column_types
        predicted = with_predictions(frame, models, kinds)
        with executor_errors(), learning(predicted, spec, models, kinds) as learned:
            rest, spec, models, rows_set_aside = learned
            rows = essentials(with_bins(rest, spec.bins), spec)
            with _computed_once(rows) if models else nullcontext():
                if spec.method == "cqr":
                    check_band_order(rows, spec, "calibration")
                thresholds = fit_thresholds(rows, spec)
                widths = check_widths(rows, spec, thresholds)
            known = familiar_values(frame, kinds, sum(row_counts(thresholds, spec)))
        digest = _id_of(spec, models, context, thresholds)
        return cls(spec, digest, context, thresholds, models, widths, rows_set_aside, known)

    @classmethod
    def restored(
        cls, spec: Spec, facts: Mapping[str, Any], table: DataFrame, models: Mapping[str, Model]
    ) -> Self:
        """From its row of `runs`, and its rows of `thresholds`."""
        context, thresholds = Context.stored(facts), Thresholds.of(table)
        known = from_json(facts.get("familiar_values"))
        return cls(
            resolved(spec, models),
            facts["calibration_id"],
            context,
            thresholds,
            models,
            familiar=known,
        )

    @property
    def thresholds(self) -> DataFrame:
        """One row per grouping, group, alpha and side."""
        return self.stored.published(self.id)

    @property
    def rows_read(self) -> int:
        """All of the calibration input's, if it was fitted in this process."""
        return sum(row_counts(self.stored, self.spec)) + self.rows_set_aside

    def transform(self, frame: DataFrame) -> DataFrame:
        """Every row once, with its intervals. Lazy; unusable rows are marked `invalid_input`."""
        scored = self.issue(frame, self.spec.keep, columns.carried, also_added=["calibration_id"])
        return scored.withColumn("calibration_id", F.lit(self.id))

    def issue(
        self,
        frame: DataFrame,
        names: Sequence[str] | None,
        pick: Callable[[DataFrame, str], Column],
        also_added: Iterable[str] = (),
    ) -> DataFrame:
        """The named input, derived or binned columns (by default all), and the answers."""
        spec, kinds = self.spec, self.context.column_types
        frame = self.context.reproduced(frame, spec, names or ())
        names = distinct_names([*columns.own_names(frame), *spec.bins] if names is None else names)
        columns.refuse_existing(names, [*output_names(spec, spec.model_roles), *also_added])
        # Models run in one UDF with the rule, unless Spark needs their outputs first.
        later = {role: one for role, one in self.models.items() if isinstance(one, PythonModel)}
        if later != self.models or any(spec.is_predicted(b.of) for b in spec.bins.values()):
            frame, later = with_predictions(frame, self.models, kinds), {}
        frame = with_bins(frame, spec.bins)
        carried = [pick(frame, name) for name in names]
        return with_answers(frame, carried, spec, self.stored, later, kinds)


@contextmanager
def _computed_once(rows: DataFrame) -> Iterator[None]:
    rows.persist()
    try:
        rows.count()  # in parallel, before the probe reads from a single task
        yield
    finally:
        rows.unpersist()


def _id_of(
    spec: Spec, models: Mapping[str, Model], context: Context, thresholds: Thresholds
) -> str:
    """It names the content, so that a retry writes the very same rows."""
    identity: list[Any] = [spec.defining_derive, *(getattr(spec, name) for name in _IN_EVERY_ID)]
    identity += [models[r].sha256 if r in models else s for r, s in spec.roles.items()]
    identity += [context.key_types, thresholds.digest]
    # These count only where they are set, so that an id of format 1 can be made again.
    references = [model.reference for model in models.values()]
    later = [spec.whole_numbers, *(one.model_dump() for one in spec.defining_bins.values())]
    later += [one.model_dump(include=set(FEEDING), exclude_defaults=True) for one in references]
    identity += filter(None, later)
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12]
