"""Every method that the columns allow, marginal and Mondrian, on the same rows."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.audit.auditing import evaluate
from conformal_spark.models.base import Model
from conformal_spark.settings.names import OVERALL, distinct_names, folded
from conformal_spark.settings.roles import METHOD_ROLES, ROLES
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.context import Context
from conformal_spark.spark.derive import with_derived
from conformal_spark.spark.frames import sql_double
from conformal_spark.spark.predictions import with_predictions
from conformal_spark.thresholds.fitted import Fitted
from conformal_spark.thresholds.fitting import essentials, is_usable, score_of
from conformal_spark.thresholds.table import Thresholds

_BINS = 5
_ROWS_TO_LEARN = 500


class Variant(NamedTuple):
    method: str
    thresholds: str
    coverage: DataFrame
    settings: Mapping[str, Any] | None  # what to write in the config, if it can be written


def method_settings(spec: Spec) -> dict[str, dict[str, Any]]:
    """By name, the settings of each method that the roles allow."""
    found: dict[str, dict[str, Any]] = {
        method: {"method": method}
        for method, roles in METHOD_ROLES.items()
        if all(getattr(spec, role) for role in roles)
    }
    if learn_from := getattr(spec.scale, "learn_from", ()):
        del found["normalized"]
    if spec.prediction:
        columns_known = learn_from or spec.features or getattr(spec.prediction, "features", ())
        searched = spec.inputs_behind([*spec.discover, *spec.key_columns])
        prediction = spec.replace(method="absolute").role_columns["prediction"]
        names = distinct_names(columns_known or searched or [prediction])
        found["learned scale"] = {"method": "normalized", "scale": {"learn_from": names}}
    return found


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
    """`spec` has one alpha. Without `group_by`, Mondrian groups by the first of `segments`."""
    groups = spec.group_by or next(iter([*spec.also_protect, *spec.segments]), ())
    methods = _learnable(method_settings(spec), context)
    specs = [spec.replace(**settings) for settings in methods.values()]
    roles = {
        role: name
        for one in specs
        for role, name in one.role_columns.items()
        if not _is_learned(one, role)
    }
    read = [*roles.values(), *(bins.of for bins in spec.bins.values())]
    read += methods.get("learned scale", {}).get("scale", {}).get("learn_from", ())
    fit_on, judge_on = (
        _narrowed(rows, spec, context, models, [*keys, *read])
        for rows, keys in (
            (calibration_rows, [*spec.group_columns, *groups]),
            (evaluation_rows, list(spec.key_columns)),
        )
    )
    base = spec.replace(
        **dict.fromkeys(ROLES) | roles,
        method=specs[0].method,
        segments=spec.reported[1:][:64],
        features=(),
        derive={},
        discover=(),
        engine="auto",
    )

    def tried(method: str, thresholds: str, /, **more: Any) -> tuple[Fitted, Variant]:
        settings = methods[method] | more
        fitted = Fitted.fit(fit_on, base.replace(**settings), {})
        return fitted, Variant(method, thresholds, evaluate(fitted, judge_on, tolerance), settings)

    first, variants = next(iter(methods)), []
    rows = fit_on.count()
    for method in (name for name in methods if name != "learned scale" or rows >= _ROWS_TO_LEARN):
        marginal, variant = tried(method, "marginal", group_by=[], also_protect=[])
        variants.append(variant)
        if not groups:
            continue
        mondrian, variant = tried(method, f"by {', '.join(groups)}", group_by=list(groups))
        variants.append(variant)
        if method == first and (reflex := _lowered_alpha(marginal, mondrian, fit_on)):
            widened, alpha = reflex
            name = f"marginal, alpha lowered to {alpha:.2g}"
            variants.append(Variant(method, name, evaluate(widened, judge_on, tolerance), None))
    name, binned = "predicted_band", next(iter(specs[0].role_columns.values()))
    is_free = not (name in spec.bins or columns.has_column(calibration_rows, name))
    if rows >= _ROWS_TO_LEARN and is_free and len(spec.group_by) < 16:
        bins = {
            n: one.model_dump(exclude_defaults=True, mode="json") for n, one in spec.bins.items()
        }
        bins[name] = {"of": binned, "count": _BINS}
        title = f"by {', '.join([*spec.group_by, f'{_BINS} bins of {binned}'])}"
        variants.append(tried(first, title, bins=bins, group_by=[*spec.group_by, name])[1])
    yield from variants
    if not spec.whole_numbers and _is_whole(fit_on, spec) and (chosen := best(variants)).settings:
        title = f"{chosen.thresholds}, whole numbers"
        yield tried(chosen.method, title, **chosen.settings, whole_numbers=True)[1]


def best(variants: Iterable[Variant]) -> Variant:
    """By interval score. That leaves out unbounded rows, so fewer of those comes first."""

    def cost(variant: Variant) -> tuple[float, float]:
        rows = variant.coverage.where(F.col("grouping") == OVERALL).take(1)
        if not rows or rows[0].interval_score is None:
            return math.inf, math.inf
        return rows[0].n_unbounded + rows[0].n_no_interval, rows[0].interval_score

    return min((variant for variant in variants if variant.settings), key=cost)


def _is_learned(spec: Spec, role: str) -> bool:
    return bool(getattr(spec.roles[role], "learn_from", ()))


def _learnable(methods: dict[str, dict[str, Any]], context: Context) -> dict[str, dict[str, Any]]:
    """Without the features of types that a scale cannot be learned from."""
    if learned := methods.get("learned scale"):
        names = learned["scale"]["learn_from"]
        usable = [n for n in names if context.column_types.get(n, "double") in columns.LEARNABLE]
        learned["scale"]["learn_from"] = usable
        if not usable:
            del methods["learned scale"]
    return methods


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
