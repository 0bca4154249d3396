"""SQL text that the rules can compute with, in each dialect."""

import math
from dataclasses import dataclass
from datetime import date
from typing import Any

from conformal_spark.errors import ConformalError
from conformal_spark.outputs.ops import Ops

DIALECTS = ("spark", "duckdb", "postgres")


@dataclass(frozen=True)
class Dialect:
    """How one engine spells names and constants."""

    name: str

    @property
    def ops(self) -> Ops:
        return Ops(
            self._where,
            lambda a, b: self.sql("LEAST({}, {})", a, b),
            lambda a, b: self.sql("GREATEST({}, {})", a, b),
            lambda value: self.sql("ABS({})", value),
            lambda value: self.sql("RINT({})" if self.name == "spark" else "ROUND({})", value),
            None,
        )

    def _where(self, condition: Any, yes: Any, no: Any) -> Any:
        if isinstance(condition, bool):
            return yes if condition else no
        return self.sql("CASE WHEN {} THEN {} ELSE {} END", condition, yes, no)

    def sql(self, template: str, *values: Any) -> "Sql":
        """The template, with each {} filled by a value."""
        return Sql(self, template.format(*map(self.spell, values)))

    def cast(self, value: Any, kind: str) -> "Sql":
        """`kind` is a Spark type."""
        others = {"double": "DOUBLE PRECISION", "string": "TEXT", "timestamp_ntz": "TIMESTAMP"}
        spelled = kind.upper() if self.name == "spark" else others.get(kind, kind.upper())
        return self.sql(f"CAST({{}} AS {spelled})", value)

    def exact_text(self, value: Any) -> "Sql":
        """Without the column's collation, under which different text may be equal."""
        text = self.cast(value, "string")
        return text if self.name == "spark" else self.sql('({} COLLATE "C")', text)

    def spell(self, value: Any) -> str:
        """A constant, or `Sql` as it is. A double goes as text, since a plain one is a decimal."""
        if isinstance(value, Sql):
            return value.text
        if isinstance(value, float):
            infinite = "Infinity" if value > 0 else "-Infinity"
            return self.cast(infinite if math.isinf(value) else repr(value), "double").text
        if isinstance(value, date):
            return f"DATE '{value.isoformat()}'"
        if isinstance(value, str):
            return self._text(value)
        return "NULL" if value is None else str(value).upper()

    def _text(self, text: str) -> str:
        """Unless it is plain it goes as hex, since clients split scripts and expand variables."""
        if all(c.isalnum() or c in " _-+./,()<>=" for c in text):
            return f"'{text}'"
        digits = text.encode().hex()
        if self.name == "postgres" and "\0" in text:
            raise ConformalError("A group's value holds a NUL, which PostgreSQL cannot store.")
        return {
            "spark": f"CAST(X'{digits}' AS STRING)",
            "duckdb": f"DECODE(UNHEX('{digits}'))",
            "postgres": f"CONVERT_FROM(DECODE('{digits}', 'hex'), 'UTF8')",
        }[self.name]

    def quoted(self, name: str) -> str:
        """A table's or a column's name."""
        if "${" in name:
            raise ConformalError(f"Spark would read the name '{name}' as a variable. Rename it.")
        mark = "`" if self.name == "spark" else '"'
        return mark + name.replace(mark, 2 * mark) + mark


@dataclass(frozen=True)
class Sql:
    """An expression."""

    dialect: Dialect
    text: str

    def __add__(self, other: Any) -> "Sql":
        return self.dialect.sql("({} + {})", self, other)

    def __sub__(self, other: Any) -> "Sql":
        return self.dialect.sql("({} - {})", self, other)

    def __mul__(self, other: Any) -> "Sql":
        product = self.dialect.sql("({} * {})", self, other)
        if self.dialect.name != "postgres":
            return product
        # PostgreSQL raises an error where a product rounds to zero, at or below 2^-1075. That needs
        # two factors below 1, one of them tiny; scaled by 2^550 each, those multiply safely.
        return self.dialect.sql(
            "CASE WHEN GREATEST(ABS({0}), ABS({1})) >= 1 THEN {2}"
            " WHEN LEAST(ABS({0}), ABS({1})) > {3} THEN {2}"
            " WHEN ABS(({0} * {4}) * ({1} * {4})) > {5} THEN {2} ELSE 0 END",
            *(self, other, product, 2.0**-500, 2.0**550, 2.0**25),
        )

    def __lt__(self, other: Any) -> "Sql":
        return self.dialect.sql("({} < {})", self, other)

    def __gt__(self, other: Any) -> "Sql":
        return self.dialect.sql("({} > {})", self, other)

    def __le__(self, other: Any) -> "Sql":
        return self.dialect.sql("({} <= {})", self, other)

    def __ge__(self, other: Any) -> "Sql":
        return self.dialect.sql("({} >= {})", self, other)

    def __or__(self, other: Any) -> "Sql":
        return self.dialect.sql("({} OR {})", self, other)

    def __and__(self, other: Any) -> "Sql":
        return self.dialect.sql("({} AND {})", self, other)
