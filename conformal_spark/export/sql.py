"""A calibration as one SELECT."""

import re
from collections.abc import Callable

from conformal_spark.answers import STATUSES, Entry, highest, issue
from conformal_spark.errors import ConformalError
from conformal_spark.export.sql_derive import translated
from conformal_spark.export.sql_values import Dialect, Sql
from conformal_spark.serving.portable import GroupTable, Portable
from conformal_spark.settings.names import folded
from conformal_spark.settings.roles import ModelRef

_PART = r'`(?:[^`]|``)+`|"(?:[^"]|"")+"|[^\W\d]\w*'
_ROWS = "scored"


def to_sql(calibration: Portable, table: str, dialect: Dialect) -> str:
    """The columns of `table`, then the interval columns."""
    spec, ops = calibration.spec, dialect.ops
    column = _columns(calibration, dialect)
    roles = {}
    for role, source in spec.roles.items():
        if isinstance(source, ModelRef):
            raise ConformalError(
                f"SQL cannot run the {role} model. Export to .json for `Predictor`, or calibrate "
                "on a column that holds its predictions."
            )
        roles[role] = dialect.cast(column(source), "double")

    joins: list[str] = []
    found: list[list[Entry]] = [[] for _ in spec.alphas]
    for index, grouping in enumerate(calibration.tables):
        alias = f"thresholds{index}"
        if grouping.groups:
            joins.append(_join(grouping, alias, [column(n) for n in grouping.columns], dialect))
        for level, otherwise in enumerate(grouping.otherwise):
            found[level].append(_joined_or(otherwise, grouping, f"{alias}.level{level}", dialect))
    issued = issue(ops, spec, roles, [highest(ops, entries) for entries in found])

    names = " ".join(f"WHEN {code} THEN '{status}'" for code, status in enumerate(STATUSES))
    for columns in spec.answer_columns:
        issued[columns["status"]] = dialect.sql(f"CASE {{}} {names} END", issued[columns["status"]])
    issued["calibration_id"] = dialect.cast(calibration.id, "string")
    if dialect.name == "duckdb":
        # Its views rename a repeated column, and the table's old values would keep the name.
        twins = ", ".join(f"0 AS {name}" for name in issued)
        joins.append(f"CROSS JOIN (SELECT {twins}) AS must_be_new\nWHERE {' + '.join(issued)} = 0")
    selected = (f"{dialect.spell(value)} AS {name}" for name, value in issued.items())
    lines = ["SELECT", ",\n".join(f"  {one}" for one in (f"{_ROWS}.*", *selected))]
    return "\n".join([*lines, f"FROM {_table_name(table, dialect)} AS {_ROWS}", *joins, ""])


def _columns(calibration: Portable, dialect: Dialect) -> Callable[[str], Sql]:
    """Gives a column of the table, or the expression of a derived one."""
    derived: dict[str, Sql] = {}

    def column(name: str) -> Sql:
        # In PostgreSQL a quoted name must match in letter case, and a plain one is lower case.
        spelled = name.lower() if re.fullmatch("[A-Za-z0-9_]+", name) else name
        own = dialect.quoted(spelled if dialect.name == "postgres" else name)
        return derived.get(folded(name)) or Sql(dialect, f"{_ROWS}.{own}")

    for name, sql in calibration.spec.defining_derive.items():
        derived[folded(name)] = translated(name, sql, column, calibration.context, dialect)
    for name, bins in calibration.spec.defining_bins.items():
        position = bins.position(dialect.ops, dialect.cast(column(bins.of), "double"))
        cases = (f"WHEN {at} THEN {dialect.spell(text)}" for at, text in enumerate(bins.labels))
        derived[folded(name)] = Sql(dialect, f"CASE {position.text} {' '.join(cases)} END")
    return column


def _table_name(table: str, dialect: Dialect) -> str:
    if not re.fullmatch(rf"({_PART})(\.({_PART}))*", table):
        raise ConformalError(
            f"--table {table} is not a table's name. Write database.table, with backticks around "
            "a part that holds other signs."
        )

    def spelled(part: str) -> str:
        if (mark := part[0]) in '`"':
            return dialect.quoted(part[1:-1].replace(2 * mark, mark))
        return dialect.quoted(part.lower() if dialect.name == "postgres" else part)

    return ".".join(map(spelled, re.findall(_PART, table)))


def _joined_or(otherwise: Entry, grouping: GroupTable, prefix: str, dialect: Dialect) -> Entry:
    values = {
        name: dialect.sql(f"COALESCE({prefix}_{name}, {{}})" if grouping.groups else "{}", value)
        for name, value in otherwise.by_name().items()
    }
    return Entry({slot: values[slot] for slot in otherwise.thresholds}, values["status"])


def _join(grouping: GroupTable, alias: str, keys: list[Sql], dialect: Dialect) -> str:
    """Keys are compared as text, so that a column of another type is unseen and not converted."""
    names = [f"key{index}" for index in range(len(keys))]
    conditions = []
    for index, (name, key) in enumerate(zip(names, keys, strict=True)):
        ours, theirs = (dialect.exact_text(k) for k in (key, Sql(dialect, f"{alias}.{name}")))
        # Unlike IS NOT DISTINCT FROM, this allows a hash join in PostgreSQL.
        with_null = "COALESCE('=' || {0}, '') = COALESCE('=' || {1}, '')"
        has_null = any(group[index] is None for group in grouping.groups)
        conditions.append(dialect.sql(with_null if has_null else "{} = {}", ours, theirs).text)
    for level, entry in enumerate(grouping.otherwise):
        names += [f"level{level}_{name}" for name in entry.by_name()]
    rows = (
        ", ".join(map(dialect.spell, [*key, *(v for e in entries for v in e.by_name().values())]))
        for key, entries in grouping.groups.items()
    )
    values = ",\n".join(f"  ({row})" for row in rows)
    return (
        f"LEFT JOIN (VALUES\n{values}\n) AS {alias} ({', '.join(names)})\n"
        f"  ON {' AND '.join(conditions)}"
    )
