"""Turn text into typed values strictly: a value converts, is plainly missing, or stops the job."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, get_args

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.errors import ConformalError
from conformal_spark.inputs.lines import mark
from conformal_spark.settings.job import ColumnType, Source
from conformal_spark.spark import columns
from conformal_spark.spark.frames import fail, sql_name, sql_text

KINDS = get_args(ColumnType)
# A double, in a column that has held whole numbers. None of those may lose a digit.
NUMBER = "number"
_HEAD_ROWS = 100
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "\\n")
_TIME = r"[ T]\d\d:\d\d(:\d\d(\.\d+)?)?"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_ODD_DATE = (
    r"(\d{1,2}[./-]\d{1,2}[./-](\d\d|\d{4})|\d{4}[./-]\d{1,2}[./-]\d{1,2}"
    rf"|\d{{1,2}}\w{{0,2}}[ ./-]+{_MONTH}[ ,./-]+\d{{2,4}}"
    rf"|(\w+, )?{_MONTH} \d{{1,2}}\w{{0,2}},? \d{{4}})([ T].*)?"
)
_FORMS = {
    "bigint": r"0|-?[1-9]\d{0,14}",
    "long": r"-?[1-9]\d{15,17}",
    "code": r"0\d+|\d{19,}",
    "double": r"[-+]?((\d+POINT?\d*|POINT\d+)(e[-+]?\d+)?|inf|infinity)",
    "boolean": "true|false",
    "date": r"\d{4}-\d\d-\d\d([ T]00:00(:00(\.0+)?)?)?",
    "timestamp": rf"\d{{4}}-\d\d-\d\d({_TIME} ?(Z|UTC|[-+]\d\d:?\d\d)?)?",
    "timestamp_ntz": rf"\d{{4}}-\d\d-\d\d({_TIME})?",
    "odd_date": _ODD_DATE,
    "odd_number": r"[-+(−$€£]* ?\d[\d.,' \u00a0\u202f]*[ %$€£)-]*",  # noqa: RUF001
}
_TIMES = (
    "Write yyyy-MM-dd HH:mm:ss (in pandas' to_json, `date_format='iso'`), or set "
    "`timestampFormat` under `options`."
)
_REMEDIES = {
    "double": "For decimal commas set `decimal: ','` on the input; save numbers without units or "
    "thousands separators, and keep the header to one line.",
    "bigint": "Correct the value, or give the column its true type under `types` (with `bigint`, "
    "leading zeros are dropped). If that type is new, calibrate again into a new output.",
    NUMBER: "For decimal commas set `decimal: ','` on the input; save numbers without units or "
    "thousands separators; for integers of over 15 digits, set `bigint` under `types`.",
    "date": "Set its spelling on the input, such as `options: {dateFormat: dd/MM/yyyy}`.",
    "timestamp": _TIMES,
    "timestamp_ntz": f"It takes local times, without an offset. {_TIMES}",
}


def _is_missing(text: str) -> str:
    return f"({text} IS NULL OR lower(trim({text})) IN ({', '.join(map(sql_text, _MISSING))}))"


def _has_form(text: str, form: str, source: Source) -> str:
    pattern = _FORMS[form].replace("POINT", f"[{source.decimal}]")
    return f"trim({text}) RLIKE {sql_text(f'(?i)^({pattern})$')}"


def _parsed(text: str, kind: str, source: Source, is_declared: bool = False) -> str:
    """SQL for the value, null if the text is not of this kind."""
    if kind in ("double", NUMBER):
        # Swapping both marks makes `1.234` fail, not shrink, in a file with decimal commas.
        swapped = text if source.decimal == "." else f"translate({text}, ',.', '.,')"
        # Java would take `5d` and `5F` for 5.
        suffixed = f"right({text}, 1) IN ('d', 'D', 'f', 'F') AND {text} NOT ILIKE '%inf'"
        value = f"if({suffixed}, NULL, nanvl(try_cast({swapped} AS double), NULL))"
        too_long = f"length({text}) > 15 AND {text} RLIKE '^-?[0-9]+$'"
        return value if kind == "double" else f"if({too_long}, NULL, {value})"
    if kind == "bigint":
        digits = r"[-+]?\d+" if is_declared else r"0|-?[1-9]\d*"
        # pandas writes 7.0 for 7 in a column with gaps.
        pattern = sql_text(f"^({digits})([{source.decimal}]0+)?$")
        return f"try_cast(regexp_extract(trim({text}), {pattern}) AS bigint)"
    standard = f"if({_has_form(text, kind, source)}, try_cast(trim({text}) AS {kind}), NULL)"
    if spelling := source.option(kind.removesuffix("_ntz") + "Format"):
        spelled = f"cast(try_to_timestamp({text}, {sql_text(spelling)}) AS {kind})"
        return f"coalesce({spelled}, {standard})"
    return standard


def converted(
    frame: DataFrame, name: str, kind: str, source: Source, is_declared: bool = False
) -> Column:
    """A column as one of KINDS, or as NUMBER."""
    text, actual = f"cast({sql_name(name)} AS string)", columns.value_kind(frame, name)
    if kind == "string":
        return F.expr(text)
    remedy = _REMEDIES.get(kind, "Correct the value, or the column's entry under `types`.")
    problem = f": column '{name}' has a value that is not a {kind}. {remedy}"
    if actual in ("bigint", "double") and kind == "double":
        return F.col(sql_name(name)).cast(kind)
    if actual in ("bigint", "double") and kind == "bigint":
        return columns.exactly(frame, name, kind, source.name + problem)
    complaint = fail(source.name, mark(name, F.expr(text)), problem)
    refusal = F.when(~F.expr(_is_missing(text)), complaint)
    return F.coalesce(F.expr(_parsed(text, kind, source, is_declared)), refusal)


def forms_of(
    frame: DataFrame, names: Sequence[str], codes: Collection[str], source: Source
) -> dict[str, set[str]]:
    """The forms of all of each column's values."""
    # One plain word settles a code column, which can spare a pass over the file.
    early = _forms(frame.limit(_HEAD_ROWS), [n for n in names if n in codes], codes, source)
    forms = {name: found for name, found in early.items() if "text" in found}
    return forms | _forms(frame, [name for name in names if name not in forms], codes, source)


def _form_of_text(source: Source) -> str:
    tests = " ".join(
        f"WHEN {_parsed('text', form, source)} IS NOT NULL THEN '{form}'"
        if form in ("date", "timestamp")
        else f"WHEN {_has_form('text', form, source)} THEN '{form}'"
        for form in _FORMS
    )
    return f"CASE WHEN {_is_missing('text')} THEN NULL {tests} ELSE 'text' END"


def _forms(
    frame: DataFrame, names: Sequence[str], codes: Collection[str], source: Source
) -> dict[str, set[str]]:
    if not names:
        return {}
    # Patterns are slow and codes repeat, so only the distinct codes are matched.
    is_code = f"array({', '.join(str(name in codes) for name in names)})[at]"
    found = (
        frame.selectExpr(f"posexplode(array({', '.join(map(sql_name, names))})) AS (at, text)")
        .selectExpr("at", f"if({is_code}, text, {_form_of_text(source)}) AS text")
        .distinct()
        .selectExpr("at", f"if({is_code}, {_form_of_text(source)}, text) AS form")
        .distinct()
        .collect()
    )
    return {name: {r.form for r in found if r.at == at and r.form} for at, name in enumerate(names)}


class Guess(NamedTuple):
    """A column's kind. `doubt` is a form that contradicts it, the problem, and the remedy."""

    kind: str
    doubt: tuple[str, str, str] | None = None

    def refuse_doubt(self, frame: DataFrame, name: str, source: Source) -> None:
        if self.doubt is None:
            return
        form, problem, remedy = self.doubt
        texts = frame.selectExpr(f"{sql_name(name)} AS text")
        doubtful = texts.where(f"{_form_of_text(source)} = '{form}'")
        place = "".join(row[0] for row in doubtful.select(mark(name, F.col("text"))).take(1))
        raise ConformalError(
            f"{source.name}{place}: column '{name}' has {problem}. {remedy} "
            f"To read it as text, set `types: {{{name}: string}}`."
        )


def kind_of_forms(forms: set[str], is_code: bool) -> Guess:
    """A code never becomes a number."""
    if "odd_date" in forms and "text" not in forms:
        problem = "dates that are not spelled yyyy-MM-dd"
        return Guess("date", ("odd_date", problem, _REMEDIES["date"]))
    if forms in ({"date"}, {"boolean"}):
        return Guess(min(forms))
    if forms in ({"timestamp"}, {"timestamp", "date"}):
        return Guess("timestamp")
    if is_code or "code" in forms:
        return Guess("string")
    if "odd_number" in forms and "text" not in forms:
        return Guess("double", ("odd_number", "numbers in another spelling", _REMEDIES["double"]))
    numbers = {"bigint", "long", "double"}
    if not forms & {*numbers, "date", "timestamp"}:
        return Guess("string")
    kind = "double" if "double" in forms else "bigint"
    if forms <= numbers:
        return Guess(kind)
    odd = "text" if "text" in forms else min(forms - numbers)
    return Guess(kind, (odd, "values of mixed types", "Correct them, or leave them empty."))
