"""Airflow 3 DAGs: recalibrate weekly; score and evaluate daily. See docs/production.md."""

import os
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, CronDataIntervalTimetable
from airflow.sdk.exceptions import AirflowException, AirflowFailException

HOME = os.environ.get("CONFORMAL_HOME", "/opt/conformal-spark")
CONFIG = os.environ.get("CONFORMAL_CONFIG", f"{HOME}/conf/daily.yaml")
LABEL_DELAY_DAYS = int(os.environ.get("CONFORMAL_LABEL_DELAY_DAYS", "0"))

# A manual run has no logical date, so `ds` alone would be undefined.
DAY = "(dag_run.logical_date or dag_run.run_after) | ds"
SHARED = {
    "start_date": datetime(2026, 1, 1, tzinfo=UTC),
    "catchup": False,
    "default_args": {"retries": 2, "retry_delay": timedelta(minutes=5)},
    "tags": ["conformal-spark"],
}


class ConformalStep(SparkSubmitOperator):
    """Retries a crash, but not a failed coverage gate: the same rows would fail again."""

    def execute(self, context: Any) -> None:
        try:
            super().execute(context)
        except AirflowException as error:
            if re.search(r"(Error|spark exit) code is: 3\b", str(error)):
                raise AirflowFailException(
                    "The coverage gate failed. The summary above and the coverage table say where."
                ) from error
            raise


def step(name: str, days_ago: int = 0) -> ConformalStep:
    run_id = f"{{{{ macros.ds_add({DAY}, {-days_ago}) }}}}"
    return ConformalStep(
        task_id=name,
        name=f"conformal-{name}",
        application=f"{HOME}/jobs/{name}.py",
        py_files=f"{HOME}/dist/conformal_spark.zip",
        files=CONFIG,
        application_args=["--config", os.path.basename(CONFIG), "--run-id", run_id],
    )


with DAG("conformal_calibrate", schedule="0 1 * * 1", **SHARED):
    step("calibrate")

# The logical date is then yesterday, the newest day whose rows and labels are complete.
with DAG("conformal_daily", schedule=CronDataIntervalTimetable("0 4 * * *", "UTC"), **SHARED):
    step("score") >> step("evaluate", days_ago=LABEL_DELAY_DAYS)
