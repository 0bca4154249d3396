"""The real job on generated patients, whose blood pressure is harder to predict with age."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from conformal_spark.report.terminal import demo_summary
from conformal_spark.settings.job import Config
from conformal_spark.spark.files import write_file
from conformal_spark.store.folder import FolderStore
from conformal_spark.store.tables import RUN
from conformal_spark.tasks.job import Job
from conformal_spark.tasks.report import report
from conformal_spark.tasks.run import run_steps

OLDEST = "70+"
_AGE_BAND = (
    "CASE WHEN age < 40 THEN '18-39' WHEN age < 55 THEN '40-54' "
    f"WHEN age < 70 THEN '55-69' ELSE '{OLDEST}' END"
)
_RUNS: dict[str, dict[str, Any]] = {
    "1-marginal": {"discover": ["age", "diabetic"]},
    "2-mondrian": {"group_by": ["age_band"]},
    "3-normalized": {"group_by": ["age_band"], "method": "normalized", "scale": "sigma"},
    "4-cqr": {"group_by": ["age_band"], "method": "cqr", "low": "q_lo", "high": "q_hi"},
}


def generate_patients(rows: int = 60_000, seed: int = 0) -> pd.DataFrame:
    """With the outputs of imaginary models: a good point model, and rougher spread models."""
    random = np.random.default_rng(seed)
    age = random.integers(18, 84, rows)
    diabetic = random.random(rows) < 0.2
    mean = 104 + 0.42 * age + 5 * diabetic
    spread = (6 + 11.5 * ((age - 18) / 60) ** 2.5) * np.where(diabetic, 1.5, 0.9)
    guessed = spread * random.lognormal(0, 0.1, rows)
    return pd.DataFrame(
        {
            "patient_id": np.arange(rows),
            "age": age,
            "sex": random.choice(["female", "male"], rows),
            "diabetic": diabetic,
            "split": random.choice(["cal", "test"], rows),
            "systolic": mean + spread * random.normal(size=rows),
            "pred": mean,
            "sigma": guessed,
            "q_lo": mean - 1.5 * guessed,
            "q_hi": mean + 1.5 * guessed,
        }
    )


def demo(spark: SparkSession, folder: str) -> Iterator[str]:
    patients, tables, html = (
        f"{folder}/{name}" for name in ("patients.parquet", "tables", "report.html")
    )
    store = FolderStore(spark, tables)
    content = io.BytesIO()
    generate_patients().to_parquet(content)
    write_file(spark, patients, content.getvalue())
    held_out = {"path": patients, "where": "split = 'test'"}
    shared: dict[str, Any] = {
        "label": "systolic",
        "prediction": "pred",
        "derive": {"age_band": _AGE_BAND},
        "segments": ["age_band", "sex"],
        "inputs": {
            "calibration": {"path": patients, "where": "split = 'cal'"},
            "scoring": held_out,
            "evaluation": held_out,
        },
        "output": {"path": tables},
    }
    for run_id, choices in _RUNS.items():
        job = Job(spark, Config(**shared | choices), run_id)
        run_steps(job, ["calibrate", "score", "evaluate"])
        if "group_by" not in choices:
            yield "One threshold for all generated patients:\n\n" + job.summaries[-1]
            report(job, run_id, html)
    coverage = store.read("coverage")
    assert coverage is not None
    shown = coverage.where(F.col(RUN).isin(*_RUNS) & F.col("segment").isin("overall", OLDEST))
    found = {(row[RUN], row.segment): row for row in shown.collect()}
    yield demo_summary([(run, found[run, "overall"], found[run, OLDEST]) for run in _RUNS], OLDEST)
    yield f"Tables to query: {tables}\nReport on the first run: {html}"
