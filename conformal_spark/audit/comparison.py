"""Every method that the columns allow, marginal and Mondrian, on the same rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.audit.auditing import evaluate
from conformal_spark.models.base import Model
from conformal_spark.settings.names import folded
from conformal_spark.settings.roles import METHOD_ROLES, ROLES
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.context import Context
from conformal_spark.spark.derive import with_derived
from conformal_spark.spark.frames import sql_double
from conformal_spark.spark.udf import run_in_pandas
from conformal_spark.thresholds.fitted import Fitted
from conformal_spark.thresholds.fitting import essentials, is_usable, score_of
from conformal_spark.thresholds.table import Thresholds


class Variant(NamedTuple):
    method: str
    thresholds: str
    coverage: DataFrame


def allowed_methods(spec: Spec) -> list[str]:
    return [m for m, roles in METHOD_ROLES.items() if all(getattr(spec, role) for role in roles)]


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
) -> Iterator[Variant]:
    """Uses the first alpha. Without `group_by`, Mondrian groups by the first of `segments`."""
    methods = allowed_methods(spec)
    roles = [role for role in ROLES if any(role in METHOD_ROLES[method] for method in methods)]
    groups = spec.group_by or next(iter([*spec.also_protect, *spec.segments]), ())
    base = spec.replace(
        **dict.fromkeys(ROLES) | {role: f"__{role}" for role in roles},
        alpha=spec.alphas[0],
        segments=spec.reported[1:][:64],
        derive={},
        discover=(),
        engine="auto",
    )
    fit_on, judge_on = (
        _with_roles(rows, spec, context, roles, models, keys)
        for rows, keys in (
            (calibration_rows, [*spec.group_columns, *groups]),
            (evaluation_rows, list(spec.key_columns)),
        )
    )
    for method in methods:
        marginal = Fitted.fit(fit_on, base.replace(method=method, group_by=(), also_protect=()), {})
        yield Variant(method, "marginal", evaluate(marginal, judge_on, tolerance))
        if not groups:
            continue
        mondrian = Fitted.fit(fit_on, base.replace(method=method, group_by=groups), {})
        yield Variant(method, f"by {', '.join(groups)}", evaluate(mondrian, judge_on, tolerance))
        if method == methods[0] and (reflex := _lowered_alpha(marginal, mondrian, fit_on)):
            widened, alpha = reflex
            name = f"marginal, alpha lowered to {alpha:.2g}"
            yield Variant(method, name, evaluate(widened, judge_on, tolerance))


def _with_roles(
    frame: DataFrame,
    spec: Spec,
    context: Context,
    roles: list[str],
    models: Mapping[str, Model],
    keys: list[str],
) -> DataFrame:
    """Store every role as a column, so that each model runs once for all variants."""
    frame = context.reproduced(frame, spec, keys)
    values = {r: columns.number(frame, getattr(spec, r)) for r in roles if r not in models}
    if models:
        frame, outputs = run_in_pandas(frame, models, {}, feature_kinds=context.column_types)
        values |= outputs
    carried = {folded(name): columns.column(frame, name) for name in [spec.label, *keys]}
    narrow = frame.select(*carried.values(), *(v.alias(f"__{r}") for r, v in values.items()))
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
    usable = essentials(rows, spec, {}).where(is_usable(spec))
    below = [F.count_if(score_of(spec, side) < q) for side, q in highest.items()]
    n, *counts = usable.agg(F.count("*"), *below).collect()[0]
    # The rank stays, so that the verdicts still judge coverage against the alpha that was asked.
    by_side = " ".join(f"WHEN '{side}' THEN {sql_double(q)}" for side, q in highest.items())
    table = marginal.stored.table.withColumn("threshold", F.expr(f"CASE side {by_side} END"))
    return replace(marginal, stored=Thresholds.of(table)), sum(n - k for k in counts) / (n + 1)
