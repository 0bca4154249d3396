"""Cut the columns to be searched into bins, each of which can be written as a SQL predicate."""

import datetime
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from conformal_spark.errors import ConformalError
from conformal_spark.spark import columns
from conformal_spark.spark.frames import sql_name, sql_text
from conformal_spark.stats.slices import MIN_ROWS, Axis

MOST_CATEGORIES = 200
_QUANTILES = [0.01, 0.025, *(step / 20 for step in range(1, 20)), 0.975, 0.99]
_KEYWORDS = {"null", "true", "false", "not", "case", "user", "interval"}


@dataclass(frozen=True)
class Bins:
    """Ranges between `values` if ordered, else one bin per value. The last bin is null."""

    name: str
    values: Sequence[Any]
    ordered: bool

    @property
    def axis(self) -> Axis:
        ranges = len(self.values) + 1 if self.ordered else 0
        return Axis((ranges or len(self.values)) + 1, ranges)

    def index(self) -> str:
        """SQL for a row's bin. Rare categories come after the last bin, and are not searched."""
        name, literals = sql_name(self.name), [_literal(value) for value in self.values]
        if self.ordered:
            found = " + ".join(["0", *(f"int({name} > {cut})" for cut in literals)])
        else:
            cases = " ".join(f"WHEN {name} = {value} THEN {i}" for i, value in enumerate(literals))
            found = f"CASE WHEN false THEN 0 {cases} ELSE {self.axis.bins} END"
        return f"if({name} IS NULL, {self.axis.bins - 1}, {found})"

    def predicate(self, start: int, stop: int) -> str:
        plain = re.fullmatch(r"(?!current_)[A-Za-z_]\w*", self.name, re.ASCII | re.IGNORECASE)
        name = self.name if plain and self.name.lower() not in _KEYWORDS else sql_name(self.name)
        if start == self.axis.bins - 1:
            return f"{name} IS NULL"
        if not self.ordered:
            return f"{name} = {_literal(self.values[start])}"
        tests = [f"{name} > {_literal(self.values[start - 1])}"] if start else []
        if stop <= len(self.values):
            tests.append(f"{name} <= {_literal(self.values[stop - 1])}")
        return " AND ".join(tests) or f"{name} IS NOT NULL"


def bins_of(sample: DataFrame, name: str) -> Bins:
    field = columns.field(sample, name)
    value = columns.column(sample, name)
    if isinstance(field.dataType, T.StringType | T.BooleanType):
        common = sample.where(value.isNotNull()).groupBy(value.alias("value")).count()
        # The floor keeps identifiers out of predicates, and so out of the report.
        top = common.where(f"count >= {MIN_ROWS}").orderBy(F.desc("count"), "value")
        return Bins(field.name, [row.value for row in top.take(MOST_CATEGORIES)], ordered=False)
    if not isinstance(field.dataType, T.NumericType | T.DateType):
        raise ConformalError(
            f"discover: '{name}' is {field.dataType.simpleString()}. Search numbers, dates, "
            "strings or booleans; `derive` can convert it."
        )
    if isinstance(field.dataType, T.FractionalType):
        value = value.cast("double")
    cuts, top = sample.select(F.percentile_approx(value, _QUANTILES, 1000), F.max(value)).take(1)[0]
    below_top = set(cuts or ()) - {top}
    finite = {cut for cut in below_top if not isinstance(cut, float) or math.isfinite(cut)}
    return Bins(field.name, sorted(finite), ordered=True)


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return sql_text(value)
    if isinstance(value, datetime.date):
        return f"DATE '{value.isoformat()}'"
    return repr(value).removesuffix(".0").lower()
