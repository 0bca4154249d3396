"""Every method that the columns allow, marginal and Mondrian, on the same rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.audit.auditing import evaluate
from conformal_spark.audit.variants import (
    BINS,
    BINS_NAME,
    LEARNED,
    Settings,
    binned,
    given_methods,
    learned_scale,
)
from conformal_spark.models.base import Model
from conformal_spark.settings.names import OVERALL, distinct_names, folded
from conformal_spark.settings.roles import METHOD_ROLES, ROLES, sources_in
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.context import Context
from conformal_spark.spark.derive import with_derived
from conformal_spark.spark.frames import sql_double
from conformal_spark.spark.predictions import with_predictions
from conformal_spark.thresholds.fitted import Fitted
from conformal_spark.thresholds.fitting import essentials, is_usable, score_of
from conformal_spark.thresholds.table import Thresholds

_ROWS_TO_LEARN = 500
MORE_UNBOUNDED = 0.02


class Variant(NamedTuple):
    method: str
    thresholds: str
    coverage: DataFrame
    settings: Mapping[str, Any] | None  # what to write in the config, if it can be written


def context_of(calibration_rows: DataFrame, variants: Sequence[Spec]) -> Context:
    """What several methods together depend on."""
    each = [Context.of(with_derived(calibration_rows, v, v.interval_inputs), v) for v in variants]
    return Context(
        each[0].key_types,
        dict(item for one in each for item in one.column_types.items()),
        dict(item for one in each for item in one.derive_types.items()),
    )


def compare(
    calibration_rows: DataFrame,
    evaluation_rows: DataFrame,
    spec: Spec,
    context: Context,
    models: Mapping[str, Model],
    tolerance: float | None,
) -> list[Variant]:
    """At the first alpha. Without `group_by`, Mondrian groups by the first of `segments`."""
    groups = spec.group_by or next(iter([*spec.also_protect, *spec.segments]), ())
    methods, learned = given_methods(spec), learned_scale(spec, context.column_types)
    roles = _roles_as_columns(spec, methods | learned)
    read: list[Any] = [name for setting in roles.values() for name in sources_in(setting)]
    read += spec.inputs_behind(spec.bins)
    read += [name for settings in learned.values() for name in settings["scale"]["learn_from"]]
    fit_on = _narrowed(
        calibration_rows, spec, context, models, [*spec.group_columns, *groups, *read]
    )
    judge_on = _narrowed(evaluation_rows, spec, context, models, [*spec.key_columns, *read])
    can_learn = fit_on.count() >= _ROWS_TO_LEARN
    methods |= learned if can_learn or not methods else {}
    first = next(iter(methods))
    base = spec.replace(
        **dict.fromkeys(ROLES) | roles | methods[first],
        segments=spec.reported[1:][:64],
        features=(),
        derive={},
        discover=(),
        engine="auto",
    )
    variants: list[Variant] = []

    def attempt(method: str, title: str, more: Mapping[str, Any]) -> Fitted:
        settings = {**methods[method], **more}
        one = base.replace(**settings)
        # The other alphas matter only where their bands stretch this one's.
        fitted = Fitted.fit(fit_on, one if one.has_band_per_alpha else one.only(0), {})
        coverage = evaluate(fitted, judge_on, tolerance).where(F.col("alpha") == spec.alphas[0])
        variants.append(Variant(method, title, coverage, settings))
        return fitted

    for method in methods:
        marginal = attempt(method, "marginal", {"group_by": [], "also_protect": []})
        if not groups:
            continue
        mondrian = attempt(method, f"by {', '.join(groups)}", {"group_by": list(groups)})
        is_plain = method == first != LEARNED and len(marginal.spec.alphas) == 1
        if is_plain and (reflex := _lowered_alpha(marginal, mondrian, fit_on)):
            widened, alpha = reflex
            title = f"marginal, alpha lowered to {alpha:.2g}"
            variants.append(Variant(method, title, evaluate(widened, judge_on, tolerance), None))
    if can_learn and BINS_NAME not in [*spec.bins, *spec.derive, *calibration_rows.columns]:
        column = next(iter(base.role_columns.values()))
        title = f"by {', '.join([*spec.group_by, f'{BINS} bins of {column}'])}"
        attempt(first, title, binned(spec, column))
    if not spec.whole_numbers and _is_whole(fit_on, spec):
        method, title, _, chosen = best(variants)
        attempt(method, f"{title}, whole numbers", {**(chosen or {}), "whole_numbers": True})
    return variants


def best(variants: Sequence[Variant]) -> Variant:
    """By interval score, of those that bound about as many rows as any: it counts no others."""
    judged = []
    for variant in (one for one in variants if one.settings):
        for row in variant.coverage.where(F.col("grouping") == OVERALL).take(1):
            unbounded = (row.n_unbounded + row.n_no_interval) / max(row.n + row.n_no_interval, 1)
            judged.append(
                (unbounded, math.inf if row.interval_score is None else row.interval_score, variant)
            )
    if not judged:
        return variants[0]
    limit = min(one[0] for one in judged) + MORE_UNBOUNDED
    return min((one for one in judged if one[0] <= limit), key=lambda one: one[1])[2]


def _roles_as_columns(spec: Spec, methods: Mapping[str, Settings]) -> dict[str, Any]:
    """The roles that the config gives the methods, with each model's output in its place."""
    roles: dict[str, Any] = {}
    for settings in methods.values():
        one = spec.replace(**settings)
        one = one.with_roles(one.role_columns)
        roles |= {n: getattr(one, n) for n in METHOD_ROLES[one.method] if n not in settings}
    return roles


def _is_whole(rows: DataFrame, spec: Spec) -> bool:
    label = columns.number(rows, spec.label)
    has_whole_bounds = not any(end and end % 1 for end in spec.bounds)
    return has_whole_bounds and rows.where(label != F.rint(label)).isEmpty()


def _narrowed(
    frame: DataFrame, spec: Spec, context: Context, models: Mapping[str, Model], read: list[str]
) -> DataFrame:
    """With every role as a column, so that each model runs once for all variants."""
    frame = with_predictions(context.reproduced(frame, spec, read), models, context.column_types)
    binned = set(map(folded, spec.bins))
    names = [name for name in distinct_names([spec.label, *read]) if folded(name) not in binned]
    narrow = frame.select(*(columns.column(frame, name) for name in names))
    return narrow.localCheckpoint() if models else narrow


def _lowered_alpha(
    marginal: Fitted, mondrian: Fitted, rows: DataFrame
) -> tuple[Fitted, float] | None:
    """One threshold for all, as high as the neediest group's; and the alpha that it amounts to."""
    spec = marginal.spec
    finite = mondrian.stored.table.where("status IN ('ok', 'pool') AND rank IS NOT NULL")
    highest = {row[0]: row[1] for row in finite.groupBy("side").max("threshold").collect()}
    if not highest:
        return None
    usable = essentials(rows, spec).where(is_usable(spec))
    below = [F.count_if(score_of(spec, side) < q) for side, q in highest.items()]
    n, *counts = usable.agg(F.count("*"), *below).collect()[0]
    # The rank stays, so that the verdicts still judge coverage against the alpha that was asked.
    by_side = " ".join(f"WHEN '{side}' THEN {sql_double(q)}" for side, q in highest.items())
    table = marginal.stored.table.withColumn("threshold", F.expr(f"CASE side {by_side} END"))
    return replace(marginal, stored=Thresholds.of(table)), sum(n - k for k in counts) / (n + 1)
