"""Add interval columns to rows, in Spark expressions or in the pandas UDF."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from conformal_spark.models.model import Model
from conformal_spark.outputs.interval import NUMPY, SPARK, Band, Ops
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.udf import run_in_pandas
from conformal_spark.thresholds.lookup import STATES, attach_thresholds
from conformal_spark.thresholds.table import Thresholds

_TYPES = {"lower": T.DoubleType(), "upper": T.DoubleType(), "empty": T.BooleanType()}


def output_names(spec: Spec, models: Mapping[str, Model]) -> list[str]:
    ends = ("lower", "upper", "status")
    return [
        *(f"model_{role}" for role in models),
        *(f"interval_{end}{suffix}" for suffix in spec.suffixes for end in ends),
    ]


def is_unbounded(suffix: str) -> str:
    return f"interval_status{suffix} IN ('small_group', 'unseen_group')"


def with_intervals(
    frame: DataFrame,
    carried: Sequence[Column],
    spec: Spec,
    thresholds: Thresholds,
    models: Mapping[str, Model],
    feature_kinds: Mapping[str, str],
) -> DataFrame:
    """One row for each row of `frame`: the carried columns, then those of `output_names`."""
    roles = columns.roles(frame, spec)
    frame, levels = attach_thresholds(frame, spec, thresholds, spec.protected)
    numbers = roles | {
        f"q_{side}{index}": F.expr(threshold)
        for index, level in enumerate(levels)
        for side, threshold in level.thresholds.items()
    }
    widest_first = sorted(range(len(levels)), key=spec.alphas.__getitem__)
    rule = partial(_apply_rule, widest_first, spec.sides, spec.bounds)
    if models or spec.engine == "pandas_udf":
        fields = [T.StructField(f"{end}{i}", _TYPES[end]) for i in widest_first for end in _TYPES]
        frame, results = run_in_pandas(
            frame, models, numbers, partial(rule, NUMPY), fields, feature_kinds
        )
        roles |= {role: results[role] for role in models}
    else:
        results = rule(SPARK, numbers)

    usable = Band.of(SPARK, roles).usable()
    outputs = [roles[role] for role in models]
    for index, level in enumerate(levels):
        state = F.expr(level.state)
        status = (
            F.when(~usable.eqNullSafe(True), "invalid_input")
            .when(results[f"empty{index}"], "empty")
            .when(state == 0, STATES[0])
        )
        for code, name in enumerate(STATES[1:-1], start=1):
            status = status.when(state == code, name)
        outputs += [F.when(usable, results[f"{end}{index}"]) for end in ("lower", "upper")]
        outputs.append(status.otherwise(STATES[-1]))
    named = zip(outputs, output_names(spec, models), strict=True)
    return frame.select(*carried, *(output.alias(name) for output, name in named))


def _apply_rule(
    widest_first: Sequence[int],
    sides: Sequence[str],
    bounds: tuple[float | None, float | None],
    ops: Ops,
    numbers: Mapping[str, Any],
) -> dict[str, Any]:
    thresholds = [{side: numbers[f"q_{side}{index}"] for side in sides} for index in widest_first]
    intervals = Band.of(ops, numbers).intervals(thresholds, bounds)
    return {
        f"{end}{index}": value
        for index, interval in zip(widest_first, intervals, strict=True)
        for end, value in interval._asdict().items()
    }
