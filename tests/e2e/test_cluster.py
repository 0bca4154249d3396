"""A standalone master and two workers, whose Pythons cannot see the checkout."""

import re
import shutil
from contextlib import ExitStack

import joblib
import numpy as np
import pytest
import yaml
from sklearn.linear_model import Ridge

from tests.e2e import harness
from tests.e2e.harness import QUICK_JVM, ROOT, SPARK_HOME, background, call, rows_of, wait_for
from tests.support import exact_threshold, noisy, stored

pytestmark = pytest.mark.e2e
DRIVER_PYTHON = ROOT / ".venv-packed/bin/python"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("cluster"), harness.free_port()
    env = harness.environment(SPARK_HOME=SPARK_HOME, SPARK_DAEMON_JAVA_OPTS=QUICK_JVM)
    url = f"spark://127.0.0.1:{port}"

    def daemon(role, name, *arguments):
        kind = f"org.apache.spark.deploy.{role}.{role.title()}"
        where = ("--host", "127.0.0.1", "--webui-port", harness.free_port())
        no_rest = env | {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
        return background(
            SPARK_HOME / "bin/spark-class",
            kind,
            *where,
            *arguments,
            log=home / f"{name}.log",
            env=no_rest,
        )

    with ExitStack() as running:
        running.enter_context(daemon("master", "master", "--port", port))
        log = home / "master.log"
        wait_for(lambda: "ALIVE" in log.read_text(), log)
        workers = [
            running.enter_context(
                daemon("worker", name, "-c", 1, "-m", "2g", "-d", home / name, url)
            )
            for name in ("first", "second")
        ]
        wait_for(lambda: log.read_text().count("Registering worker") == 2, log)
        yield url, workers, home


def submission(url, folder, step, run_id):
    shutil.copy(ROOT / f"jobs/{step}.py", folder)
    shipped = folder / "shipped"
    return [
        *(SPARK_HOME / "bin/spark-submit", "--master", url),
        *("--py-files", ROOT / "dist/conformal_spark.zip"),
        *("--archives", f"{ROOT}/dist/environment.tar.gz#environment"),
        *("--files", f"{shipped}/job.yaml,{shipped}/model.joblib"),
        *("--conf", "spark.pyspark.python=./environment/bin/python"),
        *("--conf", f"spark.pyspark.driver.python={DRIVER_PYTHON}"),
        *("--conf", "spark.sql.shuffle.partitions=4", "--conf", "spark.ui.enabled=false"),
        *(
            "--conf",
            f"spark.executor.extraJavaOptions={QUICK_JVM}",
            "--driver-java-options",
            QUICK_JVM,
        ),
        *(f"{step}.py", "--config", "job.yaml", "--run-id", run_id),
    ]


def ship(folder, source):
    (folder / "shipped").mkdir()
    new = noisy(4000, 3)
    (folder / "new").mkdir()
    for part in range(4):
        new[part::4].to_parquet(folder / f"new/{part}.parquet")
    config = {
        "label": "y",
        "prediction": {"model": "model.joblib", "features": ["x"]},
        "group_by": ["g"],
        "inputs": {"calibration": source("cal", noisy(4000, 2))}
        | {name: {"path": (folder / "new").as_uri()} for name in ("scoring", "evaluation")},
        "output": {"path": (folder / "out").as_uri()},
        # No such master exists: what spark-submit sets must win.
        "spark": {"spark.master": "nonsense", "spark.sql.parquet.compression.codec": "zstd"},
    }
    (folder / "shipped/job.yaml").write_text(yaml.safe_dump(config))
    return harness.environment(SPARK_HOME=SPARK_HOME)


def test_the_three_jobs_run_with_a_model(cluster, source, tmp_path):
    url, _, home = cluster
    env = ship(tmp_path, source)
    call(DRIVER_PYTHON, "-c", "import conformal_spark", cwd=tmp_path, code=1)
    training, fit_on, new = noisy(100, 9), noisy(4000, 2), noisy(4000, 3)
    model = Ridge().fit(training[["x"]], training.y)
    joblib.dump(model, tmp_path / "shipped/model.joblib")
    for step in ("calibrate", "score", "evaluate"):
        output = call(*submission(url, tmp_path, step, "007"), cwd=tmp_path, env=env)
    assert "worst segment" in output
    assert list((tmp_path / "out").glob("intervals/*/*.zstd.parquet"))
    q = (fit_on.y - model.predict(fit_on[["x"]])).abs().groupby(fit_on.g).agg(exact_threshold)
    intervals = stored(tmp_path / "out", "intervals").sort_values("id")
    np.testing.assert_allclose(intervals.interval_upper, model.predict(new[["x"]]) + new.g.map(q))
    assert all(list((home / worker).glob("app-*")) for worker in ("first", "second"))


def test_a_large_model_fits_the_default_heap_and_reaches_each_executor_once(
    cluster, source, tmp_path
):
    url, _, home = cluster
    env, training = ship(tmp_path, source), noisy(100, 9)
    model = Ridge().fit(training[["x"]], training.y)
    model.ballast_ = np.zeros(400 * 2**20, np.uint8)
    joblib.dump(model, tmp_path / "shipped/model.joblib")
    assert "worst segment" in call(*submission(url, tmp_path, "run", "1"), cwd=tmp_path, env=env)
    for worker in ("first", "second"):
        [log] = max((home / worker).glob("app-*")).glob("*/stderr")
        assert len(re.findall(r"Executor: Fetching \S+/conformal-\w{64}", log.read_text())) == 1


def test_a_worker_killed_mid_job_changes_nothing(cluster, cli, source, tmp_path, monkeypatch):
    url, workers, _ = cluster
    env = ship(tmp_path, source)
    harness.save_switchable_model(tmp_path / "shipped/model.joblib", tmp_path)
    monkeypatch.chdir(tmp_path / "shipped")
    config = yaml.safe_load((tmp_path / "shipped/job.yaml").read_text())
    assert cli("run", "--run-id", "1", **config).code == 0
    undisturbed = rows_of(tmp_path / "out", "intervals", "1")

    (tmp_path / "hang").touch()
    log = tmp_path / "driver.log"
    with background(*submission(url, tmp_path, "score", "2"), log=log, env=env) as driver:
        wait_for(lambda: len(list(tmp_path.glob("hanging-*"))) == 2, log)
        harness.kill(workers[0])
        (tmp_path / "hang").unlink()
        assert driver.wait(300) == 0, log.read_text()[-6000:]
    assert "Lost executor" in log.read_text()
    assert rows_of(tmp_path / "out", "intervals", "1") == undisturbed
    assert rows_of(tmp_path / "out", "intervals", "2") == undisturbed
