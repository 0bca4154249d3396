"""What users' SQL reads and does, as Spark's analyser sees it. No row is read."""

import contextlib
import io
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from conformal_spark.settings.names import folded, mentions

Types = Mapping[str, T.DataType | str]
# No expression names this column, so one that reads it does so through a star.
_UNNAMED = "__unnamed"
_SUBQUERY = re.compile(r"(subquery|exists|list)#\d+ \[")
_MOMENT = re.compile(r"\b(current_?\w+|now|localtimestamp|session_user|user|version)\(")
_SPELLS_NUMBERS = re.compile(
    r" as [\w<]*string|\b(\w*hash\w*|to_(json|csv|xml)|format_string|printf|typeof|hex|bin)\("
)


class Analysis(NamedTuple):
    plan: str
    types: dict[str, T.DataType]  # of each expression

    @property
    def reads_every_column(self) -> bool:
        return f"{_UNNAMED}#" in self.plan

    @property
    def has_subquery(self) -> bool:
        return bool(_SUBQUERY.search(self.plan))

    @property
    def reads_clock_or_session(self) -> bool:
        return bool(_MOMENT.search(self.plan))

    @property
    def casts(self) -> int:
        return self.plan.count("cast(")


def plan_of(frame: DataFrame) -> str:
    # Printing is the only public way to a plan that Connect has too.
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        frame.explain(extended=True)
    return printed.getvalue()


@contextlib.contextmanager
def unlogged() -> Iterator[None]:
    """For trying SQL that may well fail: PySpark 4 logs each analysis error, even a caught one."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.ERROR))
    try:
        yield
    finally:
        logging.disable(before)


@unlogged()
def analyse(spark: SparkSession, types: Types, expressions: Mapping[str, str]) -> Analysis | None:
    """Named expressions, in order, over columns of these types. None if Spark refuses one."""
    sql = " ".join(expressions.values())
    named = {name: kind for name, kind in types.items() if mentions(sql, name.replace("`", "``"))}
    lines, results = [], {}
    for name, expression in expressions.items():
        try:
            nulls = (F.lit(None).cast(kind).alias(column) for column, kind in named.items())
            schema = spark.range(0).select(F.lit(0).alias(_UNNAMED), *nulls).schema
            result = spark.createDataFrame([], schema).select(F.expr(expression).alias("result"))
            named[name] = results[name] = result.schema[0].dataType
            plan = plan_of(result)
        except PySparkException:
            return None
        analysed = plan.split("== Analyzed")[1].split("== Optimized")[0]
        # Without the heading, the schema and the stand-in table.
        lines += analysed.strip().splitlines()[2:-1]
    return Analysis("\n".join(lines), results)


def reads(spark: SparkSession, types: Types, expression: str, name: str) -> bool:
    """Whether a valid expression fails once this column is gone."""
    others = {column: kind for column, kind in types.items() if folded(column) != folded(name)}
    return mentions(expression, name) and analyse(spark, others, {"": expression}) is None


def around(expressions: Mapping[str, str], name: str) -> dict[str, str]:
    """The expressions that depend on a column, with those that they need."""
    users = [name]
    for result, sql in expressions.items():
        if any(mentions(sql, used) for used in users):
            users.append(result)
    kept: dict[str, str] = {}
    for result, sql in reversed(list(expressions.items())):
        if result in users[1:] or mentions(" ".join(kept.values()), result):
            kept[result] = sql
    return dict(reversed(kept.items()))


def takes_fractions(
    spark: SparkSession,
    types: Types,
    expressions: Mapping[str, str],
    name: str,
    keys: Iterable[str],
) -> bool:
    """Whether the SQL means the same for 70.0 as for 70, and `keys` stay usable as groups."""
    found = analyse(spark, {**types, name: "double"}, around(expressions, name))
    if found is None or _SPELLS_NUMBERS.search(found.plan):
        return False
    fractional = {folded(n) for n, kind in found.types.items() if isinstance(kind, T.DoubleType)}
    return not fractional & set(map(folded, keys))


class Use(NamedTuple):
    as_text: bool  # as in `icd = '250.10'` or `left(icd, 3)`
    as_number: bool  # in a way that text would get wrong, as in `price > 20`
    as_date: bool = False  # as in `month(day)`


def use_of_digits(
    spark: SparkSession, types: Types, expressions: Mapping[str, str], name: str
) -> Use:
    """How the SQL uses a column that could be a number or a code."""
    related = around(expressions, name)
    text, *tried = (
        analyse(spark, {**types, name: kind}, related) for kind in ("string", "int", "double")
    )
    numbers = [analysis for analysis in tried if analysis]
    column = rf"(?<!\w){re.escape(name)}#\d+"

    def has(pattern: str, analysis: Analysis) -> bool:
        return bool(re.search(pattern, analysis.plan, re.IGNORECASE))

    if text is None or not numbers:
        as_date = text is not None and has(rf"cast\({column} as (date|timestamp)", text)
        return Use(as_text=text is not None, as_number=text is None, as_date=as_date)
    # Text compared with a quoted constant needs no cast. As text, '9' would come after '18'.
    is_matched = has(rf"{column} (<?=>? [^#()]*\)|IN \()|\([^#()]* = {column}\)", text)
    is_ordered = has(rf"{column} (<|>|<=|>=) |[<>]=? {column}|between\({column}", text)
    use = Use(
        as_text=is_matched or has(rf"cast\({column} as string", numbers[-1]),
        as_number=is_ordered or has(rf"cast\({column} as (?!string)", text),
    )
    if any(use):
        return use
    # The type that the SQL was written for is the one that needs fewer casts.
    fewest = min(analysis.casts for analysis in numbers)
    is_passed_on = types[name] == "double" and text.types != numbers[-1].types
    as_text = text.casts < fewest or (text.casts == fewest and is_passed_on)
    return Use(as_text, not as_text)
