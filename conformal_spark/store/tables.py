"""The output tables' columns, with the comments that a catalog shows."""

from pyspark.sql import types as T

from conformal_spark.errors import ConformalError

FORMAT_VERSION = 2
RUN = "conformal_run"

_TEXT, _COUNT, _REAL, _FLAG = T.StringType(), T.LongType(), T.DoubleType(), T.BooleanType()
_MAP = T.MapType(_TEXT, _TEXT)


def _schema(*columns: tuple[str, T.DataType, str]) -> T.StructType:
    return T.StructType([T.StructField(n, kind, True, {"comment": c}) for n, kind, c in columns])


_ID = ("calibration_id", _TEXT, "Hash of the calibration's settings and thresholds")
_ALPHA = ("alpha", _REAL, "Promised miss rate; the target coverage is 1 - alpha")
_SEGMENT = (
    _ID,
    ("grouping", _TEXT, "Column names joined by commas; overall for all rows"),
    ("group_key", _MAP, "Column name to value; null for the pool of small groups"),
    ("segment", _TEXT, "The values, for people to read"),
    _ALPHA,
)
_COVERED = (
    ("n", _COUNT, "Rows with a label and an interval"),
    ("n_covered", _COUNT, "Rows whose label is inside the interval"),
    ("coverage", _REAL, "n_covered / n"),
    ("coverage_low", _REAL, "Lower 95% Clopper-Pearson bound"),
    ("coverage_high", _REAL, "Upper 95% Clopper-Pearson bound"),
)
_P_VALUE = ("p_value", _REAL, "Chance of so few covered rows, with calibration noise; unadjusted")
_GUARANTEED = ("guaranteed", _FLAG, "True if promised, false if only measured")

SCHEMAS = {
    "thresholds": _schema(
        *_SEGMENT,
        ("side", _TEXT, "both, lower or upper"),
        ("n", _COUNT, "Calibration rows used"),
        ("n_excluded", _COUNT, "Calibration rows left out as unusable"),
        ("rank", _COUNT, "The threshold is the rank-th smallest score; null for a small group"),
        ("threshold", _REAL, "Score threshold; infinite if there is none"),
        ("status", _TEXT, "ok, small_group, pooled, or pool for the pool's own row"),
        ("coverage_p05", _REAL, "5% point of this threshold's true coverage"),
        ("coverage_p95", _REAL, "95% point of this threshold's true coverage"),
    ),
    "coverage": _schema(
        *_SEGMENT,
        _GUARANTEED,
        *_COVERED,
        ("n_below", _COUNT, "Labels below their interval"),
        ("n_above", _COUNT, "Labels above their interval"),
        ("n_unbounded", _COUNT, "Rows of n in a small or unseen group, trivially covered"),
        ("n_no_interval", _COUNT, "Rows with unusable input; not in n"),
        ("n_unlabelled", _COUNT, "Rows with an interval but no label yet; not in n"),
        ("mean_width", _REAL, "Mean width of the finite intervals"),
        ("interval_score", _REAL, "Mean Winkler score of the finite intervals; lower is better"),
        _P_VALUE,
        ("verdict", _TEXT, "ok, under or too_few"),
        ("is_worst", _FLAG, "The segment with the strongest evidence of under-coverage"),
    ),
    "discoveries": _schema(
        _ID, ("predicate", _TEXT, "The slice, as SQL"), _ALPHA, *_COVERED, _P_VALUE, _GUARANTEED
    ),
    "stored_models": _schema(
        _ID,
        ("sha256", _TEXT, "Of a model that has no file: a learned scale, or one from memory"),
        ("part", T.IntegerType(), "Position of this piece"),
        ("content", T.BinaryType(), "A piece of the model's bytes"),
    ),
    "runs": _schema(
        _ID,
        ("calibration_run", _TEXT, "The run that made the calibration"),
        ("format_version", T.IntegerType(), "Version of these tables' layout"),
        ("spec", _TEXT, "The spec, as JSON"),
        ("key_types", _MAP, "Group column to type"),
        ("model_hashes", _MAP, "Role to the SHA-256 of its model file"),
        ("model_sources", _MAP, "Role to its model's path or resolved MLflow version"),
        ("input_hash", _TEXT, "Hash of the input's name and filter"),
        ("n_rows", _COUNT, "Rows read"),
        ("n_invalid", _COUNT, "Rows with unusable values"),
        ("n_written", _COUNT, "Rows written to the step's table"),
        ("column_types", _MAP, "For score: of intervals. For calibrate: of the features"),
        ("gate_failed", _FLAG, "For score and evaluate: whether the gate failed"),
        ("versions", _MAP, "Software versions"),
        ("started_at", T.TimestampType(), "When the step began"),
        ("finished_at", T.TimestampType(), "When the step's output was complete"),
        ("derive_types", _MAP, "For calibrate: the types of the columns that derive reads"),
        ("time_zone", _TEXT, "For calibrate: the session's zone, if the intervals depend on it"),
        ("input", _TEXT, "Where the step's rows were read and how they were filtered, as JSON"),
        ("gate", _TEXT, "For score and evaluate: passed, failed or inconclusive"),
        ("n_discoveries", _COUNT, "For evaluate: rows written to discoveries"),
        ("empty_texts", T.ArrayType(_TEXT), "For calibrate: the columns that held empty strings"),
        ("row_sample", _TEXT, "For calibrate: hashes of about 1,000 rows, to know them by later"),
        ("trained_on", T.ArrayType(_TEXT), "For calibrate: where `train` read, and such hashes"),
        ("familiar_values", _TEXT, "For calibrate: hashes of the text features' common values"),
    ),
}
TABLES = ("thresholds", "intervals", "coverage", "discoveries", "stored_models", "runs")
TABLE_OF = {"calibrate": "thresholds", "score": "intervals", "evaluate": "coverage"}
_COMMENTS = {
    RUN: "The run id",
    "step": "calibrate, score or evaluate",
    "calibration_id": _ID[2],
    "interval_lower": "Lower end of the interval; null if the input was unusable",
    "interval_upper": "Upper end of the interval; null if the input was unusable",
    "interval_status": "ok, pooled, empty, small_group, unseen_group or invalid_input",
    "model_": "Output of the model in this role",
}


def refuse_later_format(name: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ConformalError(
            f"{name} has format_version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade conformal-spark, or choose another output."
        )


def partition_columns(table: str) -> tuple[str, ...]:
    """Steps of one run finish separately, so each has a partition of its own in `runs`."""
    return (RUN, "step") if table == "runs" else (RUN,)


def comment(table: str, column: T.StructField) -> str:
    if table in SCHEMAS and column.name in SCHEMAS[table].names:
        return str(SCHEMAS[table][column.name].metadata["comment"])
    own = (text for prefix, text in _COMMENTS.items() if column.name.startswith(prefix))
    return str(column.metadata.get("comment") or next(own, "Carried over from the scoring input"))


def ddl(table: str) -> str:
    return ", ".join(f"{field.name} {field.dataType.simpleString()}" for field in SCHEMAS[table])
