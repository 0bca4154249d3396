"""Refuse JSON of which Spark would read only a part."""

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from conformal_spark.errors import ConformalError
from conformal_spark.inputs.lines import first_line_where, text_lines
from conformal_spark.settings.job import Source


def refuse_partial_records(spark: SparkSession, source: Source) -> None:
    """Spark takes the first value of a line or, with `multiLine`, of a file, and drops the rest."""
    if source.encoding.startswith(("utf-16", "utf-32")):
        return  # Lines are read as bytes.
    is_whole_file = (source.option("multiLine") or "").lower() == "true"
    leniency = {k: v for k, v in source.options.items() if k.lower().startswith("allow")}
    # In brackets, whatever follows the first value is a second one or a syntax error.
    bracketed = F.expr(r"concat('[', ltrim('\uFEFF', value), '\n]')")
    values = F.from_json(bracketed, "array<string>", leniency)
    is_partial = values.isNull() | (F.size(values) > 1)
    lines = text_lines(spark, source, is_whole_file)
    shapes = lines.select(is_partial, F.explode_outer(F.json_object_keys("value"))).distinct()
    found = shapes.collect()
    _refuse_two_spellings({key for _, key in found if key}, source)
    if any(partial for partial, _ in found):
        place = first_line_where(lines, is_partial)
        rule = (
            "With `multiLine`, each file must be one record or one array of them."
            if is_whole_file
            else "Each line must be one whole record."
        )
        raise ConformalError(f"Cannot read {source.name}{place}: it is not JSON. {rule}")


def _refuse_two_spellings(keys: set[str], source: Source) -> None:
    """Spark makes one column of them, and reads only one spelling into it."""
    spelled: dict[str, str] = {}
    for key in sorted(keys):
        if (other := spelled.setdefault(key.lower(), key)) != key:
            raise ConformalError(f"{source.name} has both '{other}' and '{key}'. Spell them alike.")
