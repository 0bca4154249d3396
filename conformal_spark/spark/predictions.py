"""Add the columns that come after `derive`: the models' outputs, and bins."""

from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from conformal_spark.errors import ConformalError
from conformal_spark.models.base import Model
from conformal_spark.models.python_model import PythonModel
from conformal_spark.settings.bins import Bins
from conformal_spark.settings.roles import output_column
from conformal_spark.spark import columns
from conformal_spark.spark.frames import sql_text
from conformal_spark.spark.ops import SPARK
from conformal_spark.spark.udf import run_in_pandas


def with_predictions(
    frame: DataFrame, models: Mapping[str, Model], feature_kinds: Mapping[str, str]
) -> DataFrame:
    """Add each model's `output_column`, in place of any that the frame has."""
    frame = frame.drop(*map(output_column, models))
    in_python = {role: one for role, one in models.items() if isinstance(one, PythonModel)}
    for role in [role for role in models if role not in in_python]:
        in_jvm: Any = models[role]
        frame = in_jvm.with_output(frame, output_column(role), feature_kinds)
    if not in_python:
        return frame
    for model in in_python.values():
        model.check_kinds(feature_kinds)
    ran, outputs = run_in_pandas(frame, in_python, {}, feature_kinds=feature_kinds)
    added = {output_column(role): value for role, value in outputs.items()}
    return ran.withColumns(added).drop(ran.columns[-1])


def with_bins(frame: DataFrame, bins: Mapping[str, Bins]) -> DataFrame:
    """Add the name of each row's bin, or null."""
    added = {}
    for name, one in bins.items():
        if columns.has_column(frame, name):
            raise ConformalError(
                f"bins.{name}: the input already has this column. Choose another name."
            )
        labels = F.expr(f"array({', '.join(map(sql_text, one.labels))})")
        added[name] = F.get(labels, one.position(SPARK, columns.number(frame, one.of)))
    return frame.withColumns(added) if added else frame
