"""Give Spark rows their answers, in Spark expressions or in the pandas UDF."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.answers import STATUSES, Entry, issue, output_names
from conformal_spark.models.python_model import PythonModel
from conformal_spark.outputs.ops import NUMPY
from conformal_spark.settings.roles import output_column
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.frames import sql_text
from conformal_spark.spark.ops import SPARK
from conformal_spark.spark.udf import run_in_pandas
from conformal_spark.thresholds.lookup import attach_thresholds
from conformal_spark.thresholds.table import Thresholds


def with_answers(
    frame: DataFrame,
    carried: Sequence[Column],
    spec: Spec,
    thresholds: Thresholds,
    models: Mapping[str, PythonModel],
    feature_kinds: Mapping[str, str],
) -> DataFrame:
    """One row for each row of `frame`: the carried columns, then those of `output_names`.

    `models` are those whose outputs the frame lacks.
    """
    roles = columns.roles(frame, spec, besides=models)
    frame, entries = attach_thresholds(frame, spec, thresholds, spec.protected)
    if models or spec.engine == "pandas_udf":
        types = {
            name: "tinyint" if part == "status" else "double"
            for names in spec.answer_columns
            for part, name in names.items()
        }
        numbers, rule = roles | _by_name(entries), partial(_issue_batch, spec)
        frame, issued = run_in_pandas(frame, models, numbers, rule, types, feature_kinds)
        roles |= {role: issued[role] for role in models}
    else:
        issued = issue(SPARK, spec, roles, entries)
    issued |= {output_column(role): value for role, value in roles.items()}
    statuses = F.expr(f"array({', '.join(map(sql_text, STATUSES))})")
    for names in spec.answer_columns:
        issued[names["status"]] = F.get(statuses, issued[names["status"]].cast("int"))
    return frame.select(
        *carried, *(issued[n].alias(n) for n in output_names(spec, spec.model_roles))
    )


def _by_name(entries: Sequence[Entry]) -> dict[str, Column]:
    """A UDF takes a flat list of columns. `_issue_batch` puts the entries together again."""
    return {
        f"{name}{level}": F.lit(value)
        for level, entry in enumerate(entries)
        for name, value in entry.by_name().items()
    }


def _issue_batch(spec: Spec, numbers: Mapping[str, Any]) -> dict[str, Any]:
    entries = [
        Entry({slot: numbers[f"{slot}{level}"] for slot in spec.sides}, numbers[f"status{level}"])
        for level in range(len(spec.alphas))
    ]
    return issue(NUMPY, spec, {role: numbers[role] for role in spec.roles}, entries)
