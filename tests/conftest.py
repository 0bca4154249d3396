import os

import pytest
import yaml
from hypothesis import settings
from pyspark.sql import SparkSession

from conformal_spark.cli import main
from tests.support import Outcome, local_spark

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    if remote := os.environ.get("CONFORMAL_TEST_REMOTE"):
        return SparkSession.builder.remote(remote).getOrCreate()
    return local_spark(tmp_path_factory.mktemp("spark"))


@pytest.fixture
def cli(spark, tmp_path, capsys):
    """Run a command in this process, on a config given as keywords."""

    def run(command, *arguments, **config):
        defaults = {"label": "y", "prediction": "pred", "output": {"path": str(tmp_path / "out")}}
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(defaults | config, sort_keys=False))
        capsys.readouterr()
        code = main([command, "--config", str(tmp_path / "job.yaml"), *map(str, arguments)])
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture
def text_file(tmp_path):
    """Save text or bytes under a name, and give its entry for `inputs`."""

    def save(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return {"path": str(tmp_path / name)}

    return save


@pytest.fixture
def setting(spark):
    """Change a setting of the session until the test ends."""
    before = {}

    def change(name, value):
        before.setdefault(name, spark.conf.get(name))
        spark.conf.set(name, value)

    yield change
    for name, value in before.items():
        spark.conf.set(name, value)


@pytest.fixture
def source(tmp_path):
    """Save a pandas frame as Parquet, and give its entry for `inputs`."""

    def save(name, table):
        table.to_parquet(tmp_path / f"{name}.parquet")
        return {"path": str(tmp_path / f"{name}.parquet")}

    return save


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    """MLflow, with a registry of its own in local files."""
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    return pytest.importorskip("mlflow")
