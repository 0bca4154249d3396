"""`derive` in an exported SELECT: only what means the same there as it does in the job."""

import re
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import sqlglot
from sqlglot import exp

from conformal_spark.errors import ConformalError, first_line
from conformal_spark.export.sql_values import Dialect, Sql
from conformal_spark.settings.names import asks_for_nan, folded

# sqlglot translates far more, but engines round, divide, hash, order text and count days each in
# their own way.
_SAME_EVERYWHERE = (
    *(exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null, exp.Paren),
    *(exp.And, exp.Or, exp.Not, exp.Is, exp.In, exp.Case, exp.If, exp.Coalesce, exp.Nullif),
    *(exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between),
    *(exp.Neg, exp.Add, exp.Sub, exp.Mul, exp.Abs, exp.Least, exp.Greatest, exp.Left, exp.Right),
    *(exp.Year, exp.Month, exp.Day, exp.Quarter, exp.Hour, exp.Floor, exp.Ceil, exp.Div),
)
_ORDERING = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between, exp.Least, exp.Greatest)
_TIME_PARTS = (exp.Year, exp.Quarter, exp.Month, exp.Day, exp.Hour)


def translated(
    name: str, sql: str, column: Callable[[str], Sql], context: Mapping[str, Any], dialect: Dialect
) -> Sql:
    """One entry, in which `column` gives each name's value."""
    kinds = {folded(read): kind for read, kind in context["derive_types"].items()}

    def refusal(problem: str) -> ConformalError:
        return ConformalError(
            f"derive.{name} does not translate to {dialect.name}: {problem}. Compute that column "
            "upstream, and calibrate on it."
        )

    try:
        tree = sqlglot.parse_one(sql, read="spark")
    except sqlglot.errors.SqlglotError as error:
        raise refusal(first_line(error)) from None
    reads = [kinds.get(folded(one.name), "") for one in tree.find_all(exp.Column)]
    if not kinds and reads:
        raise refusal("this calibration does not record the types that it reads; calibrate again")
    odd = next((node for node in tree.walk() if not _is_portable(node, kinds)), None)
    if odd is not None and dialect.name != "spark":
        raise refusal(f"`{odd.sql('spark')}` may mean something else there")
    is_local = all(kind in ("date", "timestamp_ntz") for kind in reads)
    if "timestamp" in reads or (context["time_zone"] and odd is not None and not is_local):
        raise refusal("it depends on the session's time zone")

    if any(one.table for one in tree.find_all(exp.Column)):
        raise refusal("it reads a field of a struct")

    def value_of(read: exp.Column) -> Sql:
        kind, wants_nan = kinds.get(folded(read.name), ""), asks_for_nan(sql, read.name)
        return _as_calibrated(column(read.name), kind, wants_nan)

    if dialect.name == "spark":
        return Sql(dialect, _as_typed(sql, tree, value_of))
    return dialect.sql("({})", _rewritten(tree, value_of, dialect))


def _as_typed(sql: str, tree: exp.Expr, value_of: Callable[[exp.Column], Sql]) -> str:
    """Only the columns are replaced, since sqlglot and Spark read some constants differently."""
    for read in sorted(tree.find_all(exp.Column), key=lambda one: -one.this.meta["start"]):
        start, end = read.this.meta["start"], read.this.meta["end"] + 1
        sql = sql[:start] + value_of(read).text + sql[end:]
    return f"({sql}\n)" if "--" in sql else f"({sql})"


def _rewritten(tree: exp.Expr, value_of: Callable[[exp.Column], Sql], dialect: Dialect) -> Sql:
    # sqlglot passes these names through, and they are then replaced by SQL of our own.
    marker, inserts = f"x{uuid.uuid4().hex}_", []

    def own_sql(node: exp.Expr) -> Sql | None:
        if isinstance(node, exp.Column):
            return value_of(node)
        if isinstance(node, exp.Literal) and node.is_string:
            return dialect.sql("{}", node.name)
        if isinstance(node, _TIME_PARTS):
            time = _rewritten(_time_in(node), value_of, dialect)
            return dialect.cast(dialect.sql(f"EXTRACT({node.key} FROM {{}})", time), "bigint")
        if isinstance(node, exp.Floor | exp.Ceil):
            number = _rewritten(node.this, value_of, dialect)
            return dialect.cast(dialect.sql(f"{node.key.upper()}({{}})", number), "bigint")
        if isinstance(node, exp.Div):
            sides = (_rewritten(side, value_of, dialect) for side in (node.left, node.right))
            return dialect.sql("({} / {})", *(dialect.cast(side, "double") for side in sides))
        return None

    def replaced(node: exp.Expr) -> exp.Expr:
        if (own := own_sql(node)) is None:
            return node
        inserts.append(own.text)
        return exp.column(f"{marker}{len(inserts) - 1}")

    text = tree.transform(replaced).sql(dialect.name, comments=False)
    return Sql(dialect, re.sub(rf"{marker}(\d+)", lambda at: inserts[int(at[1])], text))


def _time_in(node: exp.Expr) -> exp.Expr:
    """sqlglot wraps the argument of month() and the like in a conversion."""
    inner = node.this
    return inner.this if isinstance(inner, exp.TsOrDsToDate | exp.TsOrDsToTimestamp) else inner


def _is_portable(node: exp.Expr, kinds: Mapping[str, str]) -> bool:
    def kinds_in(part: exp.Expr) -> set[str]:
        return {kinds.get(folded(one.name), "") for one in part.find_all(exp.Column)}

    if isinstance(node.parent, _TIME_PARTS) and node is not _time_in(node.parent):
        return True
    if isinstance(node, _TIME_PARTS):
        return kinds_in(node) <= {"date", "timestamp_ntz"}
    if isinstance(node, exp.Column):
        # Engines differ in which side of a comparison they convert.
        return not any(kind == "float" or "collate" in kind for kind in kinds_in(node))
    if isinstance(node, exp.Add | exp.Sub | exp.Mul):
        # Spark rounds a decimal that would need more than 38 digits.
        return not any(kind.startswith("decimal") for kind in kinds_in(node))
    if isinstance(node, exp.Div):
        # Spark divides decimals as decimals, and by zero as its settings say.
        is_whole = node.right.is_int and int(node.right.name or 0) > 0
        is_decimal = any(kind.startswith("decimal") for kind in kinds_in(node))
        return is_whole and not is_decimal and all(n.is_int for n in node.find_all(exp.Literal))
    if isinstance(node, exp.Floor | exp.Ceil):
        return not node.args.get("decimals")
    if isinstance(node, exp.Left | exp.Right):
        return isinstance(node.expression, exp.Literal) and kinds_in(node) == {"string"}
    if isinstance(node, _ORDERING):
        has_text = "string" in kinds_in(node) or any(
            n.is_string for n in node.find_all(exp.Literal)
        )
        return not has_text or kinds_in(node) in ({"date"}, {"timestamp_ntz"})
    return type(node) in _SAME_EVERYWHERE


def _as_calibrated(value: Sql, kind: str, wants_nan: bool) -> Sql:
    """As the job gives a column to `derive`: in its calibrated type, with one kind of gap."""
    if kind == "string":
        return value.dialect.exact_text(value)
    if kind not in ("float", "double"):
        return value
    dialect = value.dialect
    gap = "COALESCE({}, {})" if wants_nan else "NULLIF({}, {})"
    return dialect.sql(gap, dialect.cast(value, kind), dialect.cast("NaN", kind))
