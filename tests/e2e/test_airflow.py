"""The shipped DAGs under `airflow dags test`, from Airflow's own environment."""

import json
import shutil
import sqlite3
from datetime import UTC, date, datetime, timedelta

import pytest
import yaml

from tests.e2e import harness
from tests.e2e.harness import QUICK_JVM, ROOT, SPARK_HOME, call
from tests.support import noisy, stored

pytestmark = pytest.mark.e2e


def test_backfill_manual_run_and_a_gate_that_is_not_retried(source, tmp_path):
    today = datetime.now(UTC).date()
    days = [date(2026, 3, 2) - timedelta(back) for back in range(8)] + [today, today + timedelta(1)]
    rows = noisy(3000, 4).set_axis(
        ["order_id", "region", "x", "predicted_minutes", "minutes"], axis=1
    )
    rows["day"] = days * 300
    rows.loc[rows.day >= today, "minutes"] += 5
    config = yaml.safe_load((ROOT / "conf/daily.yaml").read_text()) | {
        "output": {"path": str(tmp_path / "out")}
    }
    for settings in config["inputs"].values():
        settings |= source(settings.pop("table"), rows)
    config["spark"] = {"spark.sql.shuffle.partitions": 2, "spark.ui.enabled": False}
    (tmp_path / "daily.yaml").write_text(yaml.safe_dump(config))
    (tmp_path / "dags").mkdir()
    shutil.copy(ROOT / "jobs/airflow_dags.py", tmp_path / "dags")
    env = harness.environment(
        SPARK_HOME / "bin",
        SPARK_HOME=SPARK_HOME,
        SPARK_SUBMIT_OPTS=QUICK_JVM,
        PYSPARK_PYTHON=ROOT / ".venv-packed/bin/python",
        AIRFLOW_HOME=tmp_path,
        AIRFLOW__CORE__LOAD_EXAMPLES=False,
        AIRFLOW_CONN_SPARK_DEFAULT=json.dumps({"conn_type": "spark", "host": "local[2]"}),
        CONFORMAL_HOME=ROOT,
        CONFORMAL_CONFIG=tmp_path / "daily.yaml",
    )

    def airflow(*arguments, code=0):
        return call(
            ROOT / ".venv-airflow/bin/airflow", *arguments, cwd=tmp_path, env=env, code=code
        )

    airflow("db", "migrate")
    airflow("dags", "test", "conformal_calibrate", "2026-03-02")
    airflow("dags", "test", "conformal_daily", "2026-03-02")
    assert "The coverage gate failed" in airflow("dags", "test", "conformal_daily", code=1)

    with sqlite3.connect(tmp_path / "airflow.db") as database:
        tries = database.execute(
            "SELECT state, try_number FROM task_instance WHERE task_id = 'evaluate'"
        )
        assert sorted(tries) == [("failed", 1), ("success", 1)]
    runs = stored(tmp_path / "out", "runs").sort_values(["conformal_run", "step"])
    assert list(runs.n_rows) == [7 * 300, 300, 300, 300, 300]
    assert set(runs.calibration_run) == {"2026-03-02"}
    assert list(runs.query("step == 'evaluate'").gate_failed) == [False, True]
