"""Find the user's columns, check their types, and add the derived ones."""

import re
from collections.abc import Callable, Iterable, Mapping

from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from conformal_spark.core.frames import sql_name
from conformal_spark.errors import ConformalError, did_you_mean, first_line, listed
from conformal_spark.spec import Spec, folded

_STAR_ARGUMENT = re.compile(r"[(,]\s*\*\s*[),]")


def has_column(frame: DataFrame, name: str) -> bool:
    return folded(name) in map(folded, frame.columns)


def field(frame: DataFrame, name: str) -> T.StructField:
    """The column called `name`, in any letter case."""
    found = [field for field in frame.schema if folded(field.name) == folded(name)]
    if not found:
        raise ConformalError(
            f"The input has no column '{name}'.{did_you_mean(name, frame.columns)} "
            f"Correct the name, or add the column. The columns are: {listed(frame.columns)}."
        )
    if len(found) > 1:
        raise ConformalError(f"The input has {len(found)} columns called '{name}'. Rename one.")
    return found[0]


def column(frame: DataFrame, name: str) -> Column:
    return F.col(sql_name(field(frame, name).name))


def number(frame: DataFrame, name: str) -> Column:
    data_type = field(frame, name).dataType
    if not isinstance(data_type, T.NumericType | T.NullType):
        raise ConformalError(
            f"Column '{name}' is {data_type.simpleString()}, but must be numeric. Name another "
            f"column, or convert it (in a config: `types: {{{name}: double}}` on the input)."
        )
    return column(frame, name).cast("double")


def roles(frame: DataFrame, spec: Spec) -> dict[str, Column]:
    """The roles that columns fill, as opposed to models."""
    return {role: number(frame, name) for role, name in spec.roles.items() if isinstance(name, str)}


def key_kind(frame: DataFrame, name: str) -> str:
    """The type that a group column is stored as. All integer widths are one kind."""
    data_type = field(frame, name).dataType
    if isinstance(data_type, T.StringType | T.CharType | T.VarcharType):
        return "string"
    if isinstance(data_type, T.IntegralType) or getattr(data_type, "scale", None) == 0:
        return "bigint"
    if isinstance(data_type, T.BooleanType | T.DateType):
        return data_type.simpleString()
    raise ConformalError(
        f"Column '{name}' is {data_type.simpleString()}, but groups, segments and keys must be "
        "string, integer, boolean or date. Bin or cast it under `derive`, and use that name."
    )


def value_kind(frame: DataFrame, name: str) -> str:
    """The type of any column, without its width."""
    data_type = field(frame, name).dataType
    if isinstance(data_type, T.NumericType):
        return "bigint" if isinstance(data_type, T.IntegralType) else "double"
    return data_type.simpleString()


def key(frame: DataFrame, name: str) -> Column:
    """A group column. The cast drops a string's collation, so that keys compare exactly."""
    found = column(frame, name)
    return found.cast("string") if key_kind(frame, name) == "string" else found


def check_key_kinds(frame: DataFrame, expected: Mapping[str, str], origin: str) -> None:
    for name, kind in expected.items():
        if (actual := key_kind(frame, name)) != kind:
            raise ConformalError(
                f"Column '{name}' is {actual} here but {kind} in {origin}, so values could match "
                f"by accident. Convert it (in a config: `types: {{{name}: {kind}}}` on the input)."
            )


def refuse_existing(frame: DataFrame, names: Iterable[str]) -> None:
    if taken := [name for name in names if has_column(frame, name)]:
        raise ConformalError(
            f"The input already has the output column {listed(taken)}. "
            "Rename or drop it, or leave it out of `keep`."
        )


def with_derived(frame: DataFrame, spec: Spec, needed: Iterable[str]) -> DataFrame:
    """Add each derived column that this input allows. Those in `needed` must succeed."""
    needed = set(map(folded, needed))
    failures: list[str] = []
    for name, expression in spec.derive.items():
        if has_column(frame, name):
            raise ConformalError(
                f"derive.{name}: the input already has this column. Choose another name."
            )
        derived = F.expr(expression).alias(name)
        try:
            extended = frame.select("*", derived)
            _ = extended.schema  # Connect analyses a plan only when asked.
        except (AnalysisException, ParseException) as error:
            failures.append(f"derive.{name}: {first_line(error)}.")
            if folded(name) in needed or isinstance(error, ParseException):
                raise ConformalError(" ".join([*failures, "Correct the SQL expression."])) from None
            continue
        if _STAR_ARGUMENT.search(expression) or _reads(frame, derived, spec.label):
            raise ConformalError(
                f"derive.{name} depends on the label '{spec.label}', which is unknown at "
                "prediction time. Compute it from other columns, each named."
            )
        if not _is_row_by_row(frame, F.expr(expression)):
            raise ConformalError(
                f"derive.{name} depends on other rows or adds rows, so it would mean something "
                "else in each input. Use fixed cut points, or compute the column upstream."
            )
        frame = extended
    return frame


def _is_accepted(query: Callable[[], DataFrame]) -> bool:
    try:
        _ = query().schema
    except AnalysisException:
        return False
    return True


def _reads(frame: DataFrame, expression: Column, name: str) -> bool:
    """Let Spark's analyser decide: the expression fails once the column is gone."""
    return has_column(frame, name) and not _is_accepted(
        lambda: frame.drop(field(frame, name).name).select(expression)
    )


def _is_row_by_row(frame: DataFrame, expression: Column) -> bool:
    """Spark allows no window or generator in a filter. Connect analyses one only under a select."""
    return _is_accepted(lambda: frame.where(expression.isNull()).selectExpr("1"))


def group_kinds(frame: DataFrame, spec: Spec) -> dict[str, str]:
    return {name: key_kind(frame, name) for name in spec.group_columns}
