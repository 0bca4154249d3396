"""Learn a scale and the edges of bins on rows that the thresholds then never see."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.errors import ConformalError
from conformal_spark.models.base import Model
from conformal_spark.models.python_model import PythonModel
from conformal_spark.settings.bins import Bins
from conformal_spark.settings.names import distinct_names
from conformal_spark.settings.roles import ModelRef
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns
from conformal_spark.spark.frames import one_row, sql_name
from conformal_spark.spark.predictions import with_predictions

MOST_ROWS = 100_000
_SHARE_FOR_A_SCALE, _SHARE_FOR_BINS = 0.3, 0.1
_FEWEST_ROWS = 10
_COPIES_AT_ONCE = 65_536
_COPIES, _LOTS = "__copies", 2**40


class Learned(NamedTuple):
    rest: DataFrame  # with all predictions
    spec: Spec  # with the learned edges
    models: Mapping[str, Model]  # with the learned scale
    rows_set_aside: int


@contextmanager
def learning(
    frame: DataFrame, spec: Spec, models: Mapping[str, Model], kinds: Mapping[str, str]
) -> Iterator[Learned]:
    """`frame` has the outputs of `models`. `kinds` are those of the features."""
    scale = spec.model_roles.get("scale")
    scale = scale if scale and scale.learn_from else None
    if not scale and not any(bins.count for bins in spec.bins.values()):
        yield Learned(frame, spec, models, 0)
        return
    needed = _needed(frame, spec, scale)
    distinct = (
        needed.groupBy(*map(sql_name, needed.columns)).agg(F.count("*").alias(_COPIES)).persist()
    )
    try:
        total = one_row(distinct, f"coalesce(sum({_COPIES}), 0)")[0]
        share = min(_SHARE_FOR_A_SCALE if scale else _SHARE_FOR_BINS, MOST_ROWS / max(total, 1))
        aside, rest = _parted(distinct, share)
        count, learned = aside.count(), {}
        if scale:
            learned["scale"] = _learned_scale(aside, spec, scale, total)
            aside, rest = (with_predictions(part, learned, kinds) for part in (aside, rest))
        bins = {
            name: _learned_bins(aside, name, one, total) if one.count else one
            for name, one in spec.bins.items()
        }
        yield Learned(rest, spec.replace(bins=bins), {**models, **learned}, count)
    finally:
        distinct.unpersist()


def _needed(frame: DataFrame, spec: Spec, scale: ModelRef | None) -> DataFrame:
    names = [
        spec.label,
        *(name for name in spec.group_columns if name not in spec.defining_bins),
        *spec.role_columns.values(),
        *(bins.of for bins in spec.bins.values()),
        *(scale.features if scale else ()),
    ]
    present = [name for name in distinct_names(names) if columns.has_column(frame, name)]
    return frame.select(*(_exact(frame, name).alias(name) for name in present))


def _exact(frame: DataFrame, name: str) -> Column:
    """Without a collation, under which grouping would merge different text."""
    is_text = columns.value_kind(frame, name) == "string"
    return columns.key(frame, name) if is_text else columns.column(frame, name)


def _parted(distinct: DataFrame, share: float) -> tuple[DataFrame, DataFrame]:
    """The rows to set aside, and the rest.

    Each copy of a row draws its own lot, from its values and its number among the copies.

    That depends on no order or partitioning. A hash of the values alone would keep all copies
    together, and so leave some values out of the calibration that new rows do have.
    """
    own = [columns.column(distinct, name) for name in distinct.columns if name != _COPIES]
    firsts = f"explode(sequence(1L, {_COPIES}, {_COPIES_AT_ONCE}L)) AS __first"
    copies = (
        f"explode(sequence(__first, least(__first + {_COPIES_AT_ONCE - 1}, {_COPIES}))) AS __copy"
    )
    numbered = distinct.selectExpr("*", firsts).selectExpr("*", copies)
    lot = F.xxhash64(*own, *(value.isNull() for value in own), "__copy")
    is_aside = F.pmod(lot, F.lit(_LOTS)) < int(share * _LOTS)
    return numbered.where(is_aside).select(*own), numbered.where(~is_aside).select(*own)


def _learned_scale(aside: DataFrame, spec: Spec, scale: ModelRef, total: int) -> PythonModel:
    from conformal_spark.models.learned_scale import learn_scale  # scikit-learn is slow to import.

    texts = [name for name in scale.features if columns.is_category(aside, name)]
    features = (
        columns.column(aside, n).cast("string" if n in texts else "double") for n in scale.features
    )
    residual = (
        columns.number(aside, spec.label) - columns.roles(aside, spec, ["scale"])["prediction"]
    )
    usable = aside.where(F.abs(residual) < np.inf).select(residual, *features)
    rows: Any = usable.toDF(*map(str, range(len(scale.features) + 1))).toPandas()
    _refuse_too_few(len(rows), total, "`learn_from`")
    rows = rows.sort_values(list(rows.columns), ignore_index=True)
    table = rows.iloc[:, 1:].set_axis(scale.features, axis=1)
    payload = bytes(learn_scale(table, texts, rows["0"].to_numpy()))
    return PythonModel(scale, hashlib.sha256(payload).hexdigest(), False, None, payload)


def _learned_bins(aside: DataFrame, name: str, bins: Bins, total: int) -> Bins:
    value = columns.number(aside, bins.of)
    found: Any = aside.where(F.abs(value) < np.inf).select(value).toPandas()
    _refuse_too_few(len(found), total, f"bins.{name}")
    return bins.learned_on(found.iloc[:, 0].to_numpy())


def _refuse_too_few(usable: int, total: int, setting: str) -> None:
    if usable < _FEWEST_ROWS:
        raise ConformalError(
            f"{setting} learns on a part of the {total:,} calibration rows, which has {usable} "
            f"usable ones and needs {_FEWEST_ROWS}. Calibrate on more rows, or do without it."
        )
