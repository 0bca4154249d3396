"""Wrote this folder, run from the repository's root with commit e485984 as `conformal_spark`."""

import os
import shutil
import tempfile
from pathlib import Path

import joblib
import yaml
from pyspark.ml import Pipeline

from conformal_spark import Spec
from conformal_spark.cli import main
from conformal_spark.ml import ConformalEstimator
from tests.support import local_spark, noisy
from tests.toy_models import Doubler

HERE = Path(__file__).parent.absolute()
SETTINGS = {
    "label": "y",
    "prediction": {"model": "model.joblib", "features": ["x"]},
    "derive": {"late": "id >= 300"},
    "group_by": ["g"],
    "segments": ["late"],
}
INPUTS = {
    "calibration": {"path": "cal.parquet"},
    "scoring": {"path": "new.csv"},
    "evaluation": {"path": "new.csv"},
}
OUTPUTS = {"folder": {"path": "folder"}, "catalog": {"database": "default", "prefix": "old_"}}


def write_inputs(folder):
    noisy(500, 0).to_parquet(folder / "cal.parquet")
    noisy(600, 1).to_csv(folder / "new.csv", index=False)


if __name__ == "__main__":
    work = Path(tempfile.mkdtemp())
    os.chdir(work)
    spark = local_spark(work)
    write_inputs(work)
    joblib.dump(Doubler(), "model.joblib")
    for output in OUTPUTS.values():
        config = SETTINGS | {"inputs": INPUTS, "output": output}
        Path("job.yaml").write_text(yaml.safe_dump(config))
        assert main(["run", "--config", "job.yaml", "--run-id", "2026-03-01"]) == 0
    stage = ConformalEstimator(Spec(**SETTINGS))
    Pipeline(stages=[stage]).fit(spark.read.parquet("cal.parquet")).save("pipeline")

    tables = [table.name for table in spark.catalog.listTables()]
    statements = [spark.sql(f"SHOW CREATE TABLE {name}").first()[0] for name in tables]
    (HERE / "catalog.sql").write_text(";\n".join(statements))
    shutil.copy("model.joblib", HERE)
    for name in ("folder", "warehouse", "pipeline"):
        shutil.copytree(name, HERE / name, ignore=shutil.ignore_patterns(".*", "_*"))
