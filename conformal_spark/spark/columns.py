"""Find the user's columns, and check their types."""

from collections.abc import Container, Iterable, Mapping, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from conformal_spark.errors import ConformalError, did_you_mean, listed
from conformal_spark.settings.names import folded
from conformal_spark.settings.spec import Spec
from conformal_spark.spark.frames import fail, sql_name

# Starts the name of a hidden twin, which holds a retyped column's values for the output.
AS_WRITTEN = "__as_written_"
LEARNABLE = ("string", "bigint", "double", "boolean")


def types_of(frame: DataFrame) -> dict[str, T.DataType]:
    return {field.name: field.dataType for field in frame.schema}


def has_column(frame: DataFrame, name: str) -> bool:
    return folded(name) in map(folded, frame.columns)


def field(frame: DataFrame, name: str) -> T.StructField:
    """The column called `name`, in any letter case."""
    found = [field for field in frame.schema if folded(field.name) == folded(name)]
    if not found:
        raise ConformalError(
            f"The input has no column '{name}'.{did_you_mean(name, frame.columns)} "
            f"Correct the name, or add the column. The columns are: {listed(own_names(frame))}."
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


def roles(frame: DataFrame, spec: Spec, besides: Container[str] = ()) -> dict[str, Column]:
    """The roles' values, besides those whose models have yet to run."""
    return {
        role: number(frame, name) for role, name in spec.role_columns.items() if role not in besides
    }


def key_kind(frame: DataFrame, name: str) -> str:
    """The type that a group column is stored as. All integer widths are one kind."""
    data_type = field(frame, name).dataType
    if kind := _key_kind(data_type):
        return kind
    raise ConformalError(
        f"Column '{name}' is {data_type.simpleString()}, but groups, segments and keys must be "
        "string, integer, boolean or date. Bin or cast it under `derive`, and use that name."
    )


def _key_kind(data_type: T.DataType) -> str | None:
    if isinstance(data_type, T.StringType | T.CharType | T.VarcharType):
        return "string"
    if isinstance(data_type, T.IntegralType) or getattr(data_type, "scale", None) == 0:
        return "bigint"
    return data_type.simpleString() if isinstance(data_type, T.BooleanType | T.DateType) else None


def kind_of(type_name: str) -> str:
    """A type without its width or collation."""
    if type_name in ("tinyint", "smallint", "int"):
        return "bigint"
    if type_name.startswith(("float", "decimal")):
        return "double"
    return "string" if type_name.startswith(("string", "char", "varchar")) else type_name


def is_compatible(first: str, second: str) -> bool:
    """Whether two types are of one kind, or both numbers."""
    kinds = {kind_of(first), kind_of(second)}
    return len(kinds) == 1 or kinds == {"bigint", "double"}


def value_kind(frame: DataFrame, name: str) -> str:
    return kind_of(field(frame, name).dataType.simpleString())


def is_category(frame: DataFrame, name: str) -> bool:
    """Of a feature to fit a model on. The other types that are allowed count as numbers."""
    if (kind := value_kind(frame, name)) not in LEARNABLE:
        raise ConformalError(
            f"The feature '{name}' is {kind}. Use numbers, strings or booleans; "
            f"`derive` can convert it, for example with month({name})."
        )
    return kind == "string"


def key(frame: DataFrame, name: str) -> Column:
    """A group column. The cast drops a string's collation, so that keys compare exactly."""
    found = column(frame, name)
    return found.cast("string") if key_kind(frame, name) == "string" else found


def check_key_kinds(frame: DataFrame, expected: Mapping[str, str], origin: str) -> None:
    for name, kind in expected.items():
        actual = _key_kind(field(frame, name).dataType) or value_kind(frame, name)
        if actual != kind:
            raise ConformalError(
                f"Column '{name}' is {actual} here but {kind} in {origin}, so values could match "
                f"by accident. Convert it (in a config: `types: {{{name}: {kind}}}` on the input)."
            )


def refuse_existing(existing: Sequence[str], added: Iterable[str]) -> None:
    if taken := [name for name in added if folded(name) in map(folded, existing)]:
        raise ConformalError(
            f"The input already has the output column {listed(taken)}. "
            "Rename or drop it, or leave it out of `keep`."
        )


def recast(frame: DataFrame, name: str, value: Column) -> DataFrame:
    """Give a column new values to compute with. `carried` still gives the old ones."""
    kept = {} if has_column(frame, AS_WRITTEN + name) else {AS_WRITTEN + name: column(frame, name)}
    return frame.withColumns(kept | {name: value})


def own_names(frame: DataFrame) -> list[str]:
    return [name for name in frame.columns if not name.startswith(AS_WRITTEN)]


def carried(frame: DataFrame, name: str) -> Column:
    """A column as it goes into the output."""
    name = field(frame, name).name
    original = AS_WRITTEN + name if AS_WRITTEN + name in frame.columns else name
    return F.col(sql_name(original)).alias(name)


def exactly(frame: DataFrame, name: str, kind: str, complaint: str) -> Column:
    """A number as another numeric type. A value that this would change stops the job."""
    actual, value = field(frame, name), sql_name(field(frame, name).name)
    converted = f"try_cast({value} AS {kind})"
    is_same = f"try_cast({converted} AS {actual.dataType.simpleString()}) = {value}"
    is_missing = f"{value} IS NULL OR isnan(double({value}))"
    return F.when(F.expr(is_same), F.expr(converted)).when(~F.expr(is_missing), fail(complaint))
