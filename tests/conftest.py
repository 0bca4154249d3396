import pytest
import yaml
from hypothesis import settings

from conformal_spark.cli import main
from conformal_spark.io.session import local_settings, start_session
from tests.support import Outcome

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    # Test queries are tiny and all different, so the optimising JIT would never pay for itself.
    java = local_settings()["spark.driver.extraJavaOptions"] + " -XX:TieredStopAtLevel=1"
    session = start_session(
        {
            "spark.master": "local[2]",
            "spark.driver.memory": "3g",
            "spark.driver.extraJavaOptions": f"{java} -XX:ReservedCodeCacheSize=512m",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        }
    )
    yield session
    session.stop()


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
def source(tmp_path):
    """Save a pandas frame as Parquet, and give its entry for `inputs`."""

    def save(name, table):
        table.to_parquet(tmp_path / f"{name}.parquet")
        return {"path": str(tmp_path / f"{name}.parquet")}

    return save
