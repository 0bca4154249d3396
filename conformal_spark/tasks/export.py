"""Write a stored calibration as one file."""

import os
from pathlib import Path

from conformal_spark.errors import ConformalError
from conformal_spark.export.collecting import portable
from conformal_spark.export.sql import to_sql
from conformal_spark.export.sql_values import Dialect
from conformal_spark.models.files import MAX_MODEL_BYTES
from conformal_spark.spark.files import local_copy, write_file
from conformal_spark.spark.hadoop import HadoopPath
from conformal_spark.store.models import calibrated_models
from conformal_spark.store.tables import TABLES
from conformal_spark.tasks.job import Job
from conformal_spark.tasks.stored import choose_calibration, load_calibration


def export(job: Job, to: str, pinned: str | None, table: str | None, dialect: str | None) -> None:
    """The calibration that would score the job's run id; without one, the newest."""
    ending = to.lower().rpartition(".")[2]
    if ending not in ("json", "sql"):
        raise ConformalError(f"--to {to} must end in .json, for `Predictor`, or in .sql.")
    if (ending == "sql") != (table is not None) or (dialect and table is None):
        raise ConformalError(
            "An export to .sql needs --table, the table to score. One to .json takes neither "
            "--table nor --dialect."
        )
    if pinned is None and not job.is_run_id_given:
        record = job.history.newest_calibration()
    else:
        record = choose_calibration(job, pinned, audits_only=False)
    in_use = load_calibration(job, record, is_pinned=pinned is not None, with_models=False)
    made = portable(in_use.calibration, in_use.run_id, calibrated_models(job.store, record))
    text = made.to_json() if table is None else to_sql(made, table, Dialect(dialect or "spark"))
    _refuse_loss(job, to, text.encode())
    write_file(job.spark, to, text.encode())
    job.summaries.append(f"Exported the calibration of run {made.run_id} (id {made.id}) to {to}")


def _refuse_loss(job: Job, to: str, content: bytes) -> None:
    """An export replaces only an export, and stays out of the folders that hold tables."""
    with local_copy(to, MAX_MODEL_BYTES, job.spark) as old:
        if old and not (old.is_file() and _begins_like(old, content)):
            raise ConformalError(
                f"{to} exists, and is no export. Choose another path, or remove it."
            )
    target, output = str(HadoopPath.of(job.spark, os.path.expanduser(to))), job.config.output
    folders = [source.path for _, source in job.config.inputs if source and source.path]
    folders += [f"{output.path}/{table}" for table in TABLES if output and output.path]
    for folder in folders:
        if target.startswith(f"{HadoopPath.of(job.spark, folder)}/"):
            raise ConformalError(f"{to} would be read as a part of {folder}. Choose another path.")


def _begins_like(file: Path, content: bytes) -> bool:
    """All exports of one kind have the same first two lines."""
    start = b"".join(content.splitlines(keepends=True)[:2])
    with file.open("rb") as opened:
        return start.startswith(opened.read(len(start)))
