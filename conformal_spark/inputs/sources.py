"""Read an input: open it, type it, and filter it."""

import uuid
from collections.abc import Mapping

from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from conformal_spark.errors import ConformalError, first_line
from conformal_spark.inputs.lost_in_text import refuse_codes_as_floats
from conformal_spark.inputs.needs import Needs
from conformal_spark.inputs.opening import PLAIN_FORMATS, Opened, open_source
from conformal_spark.inputs.text_types import kinds_to_carry, kinds_to_compute_with, named
from conformal_spark.inputs.text_values import converted
from conformal_spark.settings.job import Source
from conformal_spark.settings.names import folded, mentions
from conformal_spark.spark import columns
from conformal_spark.spark.frames import one_row, sql_name

# What a column without any value is read as: from Arrow's null type, pandas' NaN, and JSON.
_PLACEHOLDERS = {"parquet": ("void", "int", "double"), "orc": ("double",), "json": ("string",)}
_HEAD_ROWS = 100


def read_source(spark: SparkSession, source: Source, run_id: str, needs: Needs) -> DataFrame:
    expected = _expected_types(source, needs)
    kinds = dict.fromkeys(needs.whole, "bigint")
    kinds |= {name: columns.kind_of(kind) for name, kind in expected.items()}
    opened = open_source(spark, source, needs.required, kinds)
    refuse_codes_as_floats(opened.frame, _calibrated_codes(opened, source, needs), source)
    frame = typed(opened, source, needs)
    if source.where:
        frame = select_from(frame, f"WHERE (\n{source.where}\n)", {"run_id": run_id})
    if source.file_format in PLAIN_FORMATS:
        frame = _settle_empty_columns(frame, source, needs, expected)
    return frame


def _calibrated_codes(opened: Opened, source: Source, needs: Needs) -> list[str]:
    """Without the groups, whose unseen values the gate reports."""
    strings = [name for name, kind in needs.settled.items() if kind == "string"]
    exempt = named(opened.frame, [*source.types, *needs.keys, *opened.folders])
    return sorted(named(opened.frame, strings) & opened.text - exempt)


def typed(opened: Opened, source: Source, needs: Needs) -> DataFrame:
    frame = opened.frame
    kinds = kinds_to_compute_with(opened, source, needs)
    carried = kinds_to_carry(opened, source, needs, kinds)
    values = {name: converted(frame, name, kind, source) for name, kind in kinds.items()}
    for given, declared in source.types.items():
        name = columns.field(frame, given).name
        values[name] = converted(frame, name, declared, source, is_declared=True)
    for name, kind in carried.items():
        values[columns.AS_WRITTEN + name] = converted(frame, name, kind, source)
    return frame.withColumns(values) if values else frame


def select_from(
    frame: DataFrame, clause: str, arguments: Mapping[str, str], added: str = ""
) -> DataFrame:
    """Users' conditions as SQL, with the run ids as bound parameters."""
    spark, view = frame.sparkSession, f"conformal_input_{uuid.uuid4().hex}"
    frame.createTempView(view)
    try:
        # Without an alias of its own, Spark would take `WHERE (flag)` for one.
        return spark.sql(f"SELECT *{added} FROM {view} AS input {clause}", args=dict(arguments))
    except (AnalysisException, ParseException) as error:
        raise ConformalError(f"where: {first_line(error)}. Correct the SQL condition.") from None
    finally:
        spark.catalog.dropTempView(view)


def _expected_types(source: Source, needs: Needs) -> dict[str, str]:
    numbers = dict.fromkeys(needs.numbers, "double")
    weakest_first = (needs.stored or {}, numbers, needs.settled, source.types)
    return {folded(name): kind for one in weakest_first for name, kind in one.items()}


def _settle_empty_columns(
    frame: DataFrame, source: Source, needs: Needs, expected: Mapping[str, str]
) -> DataFrame:
    """A file cannot tell the type of a column without values.

    Such a column takes the type that is expected of it. If there is none and it is only carried,
    it becomes void, and so stays out of the intervals until it has a value and a type.
    """
    sql = " ".join(needs.derive.values())
    used = named(frame, [*needs.required, *source.types, *needs.derived_keys])
    retyped, untyped = {}, []
    for name, kind in frame.dtypes:
        wanted = expected.get(folded(name))
        if wanted and not columns.is_compatible(kind, wanted):
            if columns.AS_WRITTEN + name not in frame.columns and source.file_format != "csv":
                retyped[name] = wanted
        elif (
            needs.stored is not None
            and not (wanted or name in used or mentions(sql, name))
            and not name.startswith(columns.AS_WRITTEN)
            and kind in _PLACEHOLDERS.get(source.file_format or "", ())
        ):
            untyped.append(name)
    empty = _without_values(frame.limit(_HEAD_ROWS), [*retyped, *untyped])
    empty = _without_values(frame, empty)
    nulls = {name: F.lit(None).cast(retyped.get(name, "void")) for name in empty}
    return frame.withColumns(nulls) if nulls else frame


def _without_values(frame: DataFrame, names: list[str]) -> list[str]:
    if not names:
        return []
    counts = one_row(frame, *(f"count({sql_name(name)})" for name in names))
    return [name for name, count in zip(names, counts, strict=True) if not count]
