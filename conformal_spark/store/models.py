"""The `stored_models` table: those of a calibration's models that have no file."""

from collections.abc import Mapping

from pyspark.sql import DataFrame, Row, SparkSession

from conformal_spark.errors import ConformalError
from conformal_spark.models.loading import Calibrated
from conformal_spark.settings.roles import STORED
from conformal_spark.store.base import Store
from conformal_spark.store.history import half_written, stored_spec
from conformal_spark.store.tables import RUN, ddl

MAX_STORED_BYTES = 2**26
_PART_BYTES = 2**20


def as_rows(spark: SparkSession, calibration_id: str, payloads: Mapping[str, bytes]) -> DataFrame:
    """`payloads` are by hash."""
    if (size := sum(map(len, payloads.values()))) > MAX_STORED_BYTES:
        raise ConformalError(
            f"The models in memory have {size:,} bytes, and a calibration holds up to "
            f"{MAX_STORED_BYTES:,}. Save them to files, name those, and calibrate again."
        )
    rows = [
        (calibration_id, sha256, part, bytearray(payload[start : start + _PART_BYTES]))
        for sha256, payload in payloads.items()
        for part, start in enumerate(range(0, len(payload), _PART_BYTES))
    ]
    return spark.createDataFrame(rows, ddl("stored_models"))


def calibrated_models(store: Store, record: Row) -> Calibrated:
    """Of a calibration's row in `runs`."""
    roles = stored_spec(record).model_roles
    wanted = {record.model_hashes[role] for role, one in roles.items() if one.model == STORED}
    table = store.read("stored_models", record[RUN]) if wanted else None
    parts = sorted(table.select("part", "sha256", "content").collect()) if table else []
    payloads = {one: b"".join(p.content for p in parts if p.sha256 == one) for one in wanted}
    if not all(payloads.values()):
        raise half_written("calibrate", record[RUN])
    return Calibrated(record.model_hashes, payloads)
