"""Turn text into typed values strictly: a value converts, is plainly missing, or stops the job."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from conformal_spark.core.frames import fail, sql_name, sql_text
from conformal_spark.errors import ConformalError
from conformal_spark.settings import Source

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
    "bigint": r"0|-?[1-9]\d{0,17}",
    "code": r"0\d+|\d{19,}",
    "double": r"[-+]?((\d+POINT?\d*|POINT\d+)(e[-+]?\d+)?|inf|infinity)",
    "boolean": "true|false",
    "date": r"\d{4}-\d\d-\d\d([ T]00:00(:00(\.0+)?)?)?",
    "timestamp": rf"\d{{4}}-\d\d-\d\d({_TIME} ?(Z|UTC|[-+]\d\d:?\d\d)?)?",
    "odd_date": _ODD_DATE,
    "odd_number": r"[-+(−$€£]* ?\d[\d.,' \u00a0\u202f]*[ %$€£)-]*",  # noqa: RUF001
}
_REMEDIES = {
    "double": "For decimal commas set `decimal: ','` on the input; save numbers without units or "
    "thousands separators, and keep the header to one line.",
    "date": "Set its spelling on the input, such as `options: {dateFormat: dd/MM/yyyy}`.",
}


def _is_missing(text: str) -> str:
    return f"({text} IS NULL OR lower(trim({text})) IN ({', '.join(map(sql_text, _MISSING))}))"


def _has_form(text: str, form: str, source: Source) -> str:
    pattern = _FORMS[form].replace("POINT", f"[{source.decimal}]")
    return f"trim({text}) RLIKE {sql_text(f'(?i)^({pattern})$')}"


def _parsed(text: str, kind: str, source: Source) -> str:
    """SQL for the value, null if the text is not of this kind."""
    if kind == "double":
        # Swapping both marks makes `1.234` fail, not shrink, in a file with decimal commas.
        swapped = text if source.decimal == "." else f"translate({text}, ',.', '.,')"
        return f"try_cast({swapped} AS double)"
    standard = f"if({_has_form(text, kind, source)}, try_cast(trim({text}) AS {kind}), NULL)"
    options = {name.lower(): value for name, value in source.options.items()}
    if spelling := options.get(f"{kind}format"):
        return f"coalesce({kind}(try_to_timestamp({text}, {sql_text(spelling)})), {standard})"
    return standard


def converted(name: str, kind: str, source: Source) -> Column:
    text = f"cast({sql_name(name)} AS string)"
    if kind == "string":
        return F.expr(text)
    remedy = _REMEDIES.get(kind, "Correct the value, or the column's entry under `types`.")
    complaint = fail(
        f"{source.name}: column '{name}' must be {kind}, but has the value '",
        F.expr(f"left({text}, 60)"),
        f"'. {remedy}",
    )
    refusal = F.when(~F.expr(_is_missing(text)), complaint)
    return F.coalesce(F.expr(_parsed(text, kind, source)), refusal)


def infer_kinds(
    frame: DataFrame, names: Collection[str], codes: Collection[str], source: Source
) -> dict[str, str]:
    """Each column's type, from all of its values. Columns in `codes` never become numbers."""
    # One plain word settles a code column, which can spare a pass over the file.
    early = _forms(frame.limit(_HEAD_ROWS), [n for n in names if n in codes], codes, source)
    forms = {name: found for name, found in early.items() if "text" in found}
    forms |= _forms(frame, [name for name in names if name not in forms], codes, source)

    def example(name: str, form: str) -> str:
        texts = frame.selectExpr(f"{sql_name(name)} AS text")
        return texts.where(f"{_form_of_text(source)} = '{form}'").take(1)[0].text

    return {
        name: _kind(name, forms[name], partial(example, name), name in codes, source)
        for name in names
    }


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


def _kind(
    name: str, forms: set[str], example: Callable[[str], str], is_code: bool, source: Source
) -> str:
    def ambiguous(form: str, problem: str, remedy: str) -> ConformalError:
        return ConformalError(
            f"{source.name}: column '{name}' has {problem}, such as '{example(form)[:60]}'. "
            f"{remedy} To read it as text, set `types: {{{name}: string}}`."
        )

    if "odd_date" in forms and "text" not in forms:
        raise ambiguous("odd_date", "dates that are not spelled yyyy-MM-dd", _REMEDIES["date"])
    if forms in ({"date"}, {"boolean"}):
        return forms.pop()
    if forms in ({"timestamp"}, {"timestamp", "date"}):
        return "timestamp"
    if is_code or "code" in forms:
        return "string"
    if "odd_number" in forms and "text" not in forms:
        raise ambiguous("odd_number", "numbers in another spelling", _REMEDIES["double"])
    if typed := forms & {"bigint", "double", "date", "timestamp"}:
        if not forms <= {"bigint", "double"}:
            odd = "text" if "text" in forms else min(forms)
            raise ambiguous(odd, "values of mixed types", "Correct them, or leave them empty.")
        return "double" if "double" in typed else "bigint"
    return "string"
