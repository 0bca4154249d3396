"""Give text columns their types: as settled before, else from their values and their use."""

import re
from collections.abc import Collection, Iterable, Mapping

from pyspark.sql import DataFrame

from conformal_spark.inputs.needs import Needs
from conformal_spark.inputs.opening import Opened
from conformal_spark.inputs.text_values import KINDS, NUMBER, Guess, forms_of, kind_of_forms
from conformal_spark.settings.job import Source
from conformal_spark.settings.names import folded, mentions
from conformal_spark.spark import columns
from conformal_spark.spark.expressions import Use, takes_fractions, use_of_digits
from conformal_spark.spark.frames import local_frame

_NUMBER_FORMS = {"bigint", "long", "double", "odd_number"}


def named(frame: DataFrame, names: Iterable[str]) -> set[str]:
    """Those of the names that are columns, as the frame spells them."""
    wanted = set(map(folded, names))
    return {name for name in frame.columns if folded(name) in wanted}


def kinds_to_compute_with(opened: Opened, source: Source, needs: Needs) -> dict[str, str]:
    """For the text columns that the step, `derive` or `where` reads, unless `types` has them."""
    frame, text = opened.frame, set(opened.text)
    if source.file_format == "json":
        # JSON has no dates, and calls a column of nulls a string.
        text |= named(frame, needs.settled) & {n for n, kind in frame.dtypes if kind == "string"}
    text -= named(frame, source.types)
    kinds = dict.fromkeys(named(frame, needs.numbers) & text, "double")
    kinds |= {n: kind for n in text if (kind := needs.settled.get(folded(n), "")) in KINDS}
    sql = _Sql(opened, source, needs)
    keys, values = named(frame, needs.keys), named(frame, needs.values)
    unknown = ((keys | values | sql.columns) & text) - set(kinds)

    codes = keys - values - sql.columns
    forms = _forms(opened, unknown, codes, source)
    guesses = {name: kind_of_forms(forms[name], name in codes) for name in unknown}
    kinds |= {name: guess.kind for name, guess in guesses.items()}
    for name in sorted(unknown):
        guess = guesses[name]
        if name in sql.columns - values and (forms[name] & _NUMBER_FORMS or not forms[name]):
            guess = _by_use(guess, forms[name], sql.use_of(name, kinds))
        guess.refuse_doubt(frame, name, source)
        kinds[name] = "string" if name in keys and guess.kind == "double" else guess.kind

    # 70 today may be 70.5 tomorrow. A calibration's own features stay whole, so that a model
    # which tells 70 from 70.0 always gets 70.
    widened = [
        name
        for name in set(kinds) - keys - (unknown & values)
        if kinds[name] == "bigint"
        and "long" not in forms.get(name, ())
        and sql.takes_fractions(name, kinds)
    ]
    return kinds | dict.fromkeys(widened, NUMBER)


class _Sql:
    """An input's `derive` and `where`."""

    def __init__(self, opened: Opened, source: Source, needs: Needs) -> None:
        frame = opened.frame
        self._spark, self._keys, self._all = (
            frame.sparkSession,
            needs.derived_keys,
            {**needs.derive},
        )
        if source.where:
            self._all["__where"] = re.sub(r":run_id\b", "'1'", source.where)
        declared = {columns.field(frame, name).name: kind for name, kind in source.types.items()}
        self._types = {**columns.types_of(frame), **declared}
        self.columns = {n for n in frame.columns if mentions(" ".join(self._all.values()), n)}

    def use_of(self, name: str, kinds: Mapping[str, str]) -> Use:
        return use_of_digits(self._spark, {**self._types, **kinds}, self._all, name)

    def takes_fractions(self, name: str, kinds: Mapping[str, str]) -> bool:
        return takes_fractions(self._spark, {**self._types, **kinds}, self._all, name, self._keys)


def _by_use(guess: Guess, forms: set[str], use: Use) -> Guess:
    if use.as_date and (numbers := forms & _NUMBER_FORMS):
        # Spark would read a spreadsheet's 46027 as a year.
        problem = "numbers where `derive` or `where` needs dates"
        return Guess("date", (min(numbers), problem, "Save the dates as yyyy-MM-dd."))
    if not use.as_number:
        return Guess("string")
    if not forms:
        return Guess("bigint")
    # A whole number is spelled in one way only, so it can serve as both.
    if use.as_text and guess == Guess("double"):
        problem = "decimals that `derive` or `where` use both as text and as numbers"
        return Guess("double", ("double", problem, "If they are numbers, set its type to double."))
    return guess


def kinds_to_carry(
    opened: Opened, source: Source, needs: Needs, kinds: Mapping[str, str]
) -> dict[str, str]:
    """For the columns that the output holds otherwise than as `kinds`: alike on every day."""
    frame = opened.frame
    keys, measures = named(frame, needs.keys), named(frame, [*needs.numbers, *needs.values])
    stored = {folded(name): columns.kind_of(kind) for name, kind in (needs.stored or {}).items()}
    carried = {}
    for name in set(frame.columns) - named(frame, source.types):
        is_text = name in opened.text or name in kinds
        if not (is_text or source.file_format == "json"):
            continue
        wanted = kind = kinds.get(name, columns.value_kind(frame, name))
        if is_text and stored.get(folded(name)) in KINDS:
            wanted = stored[folded(name)]
        elif name in keys or kind not in ("bigint", "double", NUMBER):
            continue
        elif is_text and name not in measures:
            wanted = "string"  # Only SQL reads it as a number, and it may be a code.
        elif kind == "bigint" and (name in measures or folded(name) in needs.settled):
            wanted = NUMBER
        if wanted != kind and (kind, wanted) != (NUMBER, "double"):
            carried[name] = wanted
    return carried


def _forms(
    opened: Opened, names: Collection[str], codes: Collection[str], source: Source
) -> dict[str, set[str]]:
    in_files = sorted(name for name in names if name not in opened.folders)
    forms = forms_of(opened.frame, in_files, codes, source)
    for name in set(names) - set(in_files):
        rows = [{"text": value} for value in opened.folders[name]]
        spelled = local_frame(opened.frame.sparkSession, rows, "text string").toDF(name)
        forms |= forms_of(spelled, [name], (), source)
    return forms
