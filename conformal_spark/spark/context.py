"""What a calibration's meaning depends on besides its settings, and holding later rows to it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from conformal_spark.errors import ConformalError
from conformal_spark.settings.spec import Spec
from conformal_spark.spark import columns, expressions
from conformal_spark.spark.derive import with_derived
from conformal_spark.spark.frames import one_row, sql_text

_ZONE = "spark.sql.session.timeZone"
# A plan names the zone as Some(zone), or hides it in a cast to or from a timestamp.
_USES_ZONE = re.compile(r"timestamp|Some\(")


@dataclass(frozen=True)
class Context:
    """The fields are also columns of `runs`. Format 1 lacks the last two."""

    key_types: Mapping[str, str]
    column_types: Mapping[str, str] = field(default_factory=dict)  # of the features
    derive_types: Mapping[str, str] = field(default_factory=dict)  # of what `derive` reads
    time_zone: str | None = None  # only if a feature or `derive` could depend on it

    @classmethod
    def of(cls, frame: DataFrame, spec: Spec) -> Self:
        """`frame` has the derived columns, and `spec` lists each model's features."""
        spark, types, defining = frame.sparkSession, columns.types_of(frame), spec.defining_derive
        read = {
            name: kind.simpleString()
            for name, kind in types.items()
            if name not in spec.derive
            and any(expressions.reads(spark, types, sql, name) for sql in defining.values())
        }
        features = {name: columns.value_kind(frame, name) for name in spec.model_features}
        analysis = expressions.analyse(spark, types, defining)
        described = [*read.values(), *features.values(), analysis.plan if analysis else ""]
        zone = spark.conf.get(_ZONE) if _USES_ZONE.search(" ".join(described)) else None
        keys = {
            name: "string" if name in spec.defining_bins else columns.key_kind(frame, name)
            for name in spec.group_columns
        }
        return cls(keys, features, read, zone)

    @classmethod
    def stored(cls, facts: Mapping[str, Any]) -> Self:
        """From a row of `runs`, or the metadata of a Pipeline of format 1."""
        known = {one.name: facts.get(one.name) for one in fields(cls)}
        return cls(**{name: value for name, value in known.items() if value is not None})

    @property
    def column_names(self) -> list[str]:
        return list({**self.key_types, **self.column_types, **self.derive_types})

    def reproduced(self, frame: DataFrame, spec: Spec, needed: Iterable[str]) -> DataFrame:
        """`frame` with the derived columns, meaning what they meant in the calibration."""
        self._check_zone(frame.sparkSession)
        for name, kind in self.derive_types.items():
            if (found := columns.field(frame, name)).dataType.simpleString() != kind:
                frame = columns.recast(frame, found.name, self._as_calibrated(frame, name, spec))
        # Format 1 stored no such types, and derived its groups from NaN as from a number.
        keeps_nan = bool(spec.defining_derive) and not self.derive_types
        frame = with_derived(frame, spec, [*spec.interval_inputs, *needed], keeps_nan)
        keys = {n: kind for n, kind in self.key_types.items() if n not in spec.defining_bins}
        columns.check_key_kinds(frame, keys, "the calibration")
        for name, kind in self.column_types.items():
            _check_type(frame, name, kind)
        return frame

    def _as_calibrated(self, frame: DataFrame, name: str, spec: Spec) -> Column:
        kind, value = self.derive_types[name], columns.column(frame, name)
        _check_type(frame, name, kind)
        if columns.field(frame, name).dataType.simpleString() == "float":
            # A plain cast would make 0.1 into 0.100000001, on the other side of a cut point.
            value = value.cast("string").cast("double")
        if columns.kind_of(kind) == "bigint" and expressions.takes_fractions(
            frame.sparkSession, self.derive_types, spec.defining_derive, name, spec.group_columns
        ):
            is_whole = columns.value_kind(frame, name) == "bigint"
            return value if is_whole else F.nanvl(value.cast("double"), F.lit(None))
        if not (columns.kind_of(kind) == "bigint" or kind.startswith("decimal")):
            return value.cast(kind)
        complaint = (
            f"Column '{name}' has a value that does not fit {kind}, its type in the calibration. "
            "Round it upstream, or calibrate again on rows of the new type."
        )
        return columns.exactly(frame, name, kind, complaint)

    def _check_zone(self, spark: SparkSession) -> None:
        here = spark.conf.get(_ZONE)
        if self.time_zone and here and not _is_same_zone(spark, self.time_zone, here):
            raise ConformalError(
                f"The calibration read times in the time zone {self.time_zone}, but this session "
                f"is in {here}, which changes its features or `derive`. Set `{_ZONE}: "
                f"{self.time_zone}` under `spark` or on the session, or calibrate again."
            )


def _check_type(frame: DataFrame, name: str, kind: str) -> None:
    actual = columns.value_kind(frame, name)
    if actual != "void" and not columns.is_compatible(actual, kind):
        raise ConformalError(_changed(frame, name, kind))


def _changed(frame: DataFrame, name: str, kind: str) -> str:
    return (
        f"Column '{name}' is {columns.field(frame, name).dataType.simpleString()} here but {kind} "
        "in the calibration, so its values would mean something else. Convert it (in a config: "
        f"`types: {{{name}: {columns.kind_of(kind)}}}` on the input), or calibrate again."
    )


def _is_same_zone(spark: SparkSession, first: str, second: str) -> bool:
    """One zone has many names, such as UTC, Etc/UTC and +00:00. Compare them day by day."""
    if first == second:
        return True
    a, b = (
        f"from_utc_timestamp(timestamp_seconds(id * 86400), {sql_text(zone)})"
        for zone in (first, second)
    )
    return bool(one_row(spark.range(0, 80 * 365, 1, 1), f"bool_and({a} = {b})")[0])
