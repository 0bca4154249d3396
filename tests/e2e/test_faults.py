"""Kill the driver at every point where it changes files. Nothing may be lost."""

import signal
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from tests.e2e import harness
from tests.e2e.harness import BIN, ROOT, background, call, rows_of, wait_for
from tests.support import noisy, snapshot, stored

pytestmark = pytest.mark.e2e
TABLE_OF = {"calibrate": "thresholds", "score": "intervals"}
ROWS = 300


@pytest.fixture
def job(cli, source, tmp_path):
    """Run 1 is finished. The returned check retries run 2, and compares it with run 1."""
    out = tmp_path / "out"

    def start(**settings):
        inputs = {
            "calibration": source("cal", noisy(ROWS, 0)),
            "scoring": source("new", noisy(ROWS, 1)),
        }

        def command(*arguments):
            return cli(*arguments, inputs=inputs, group_by="g", **settings)

        def first_run():
            return [snapshot(folder) for folder in sorted(out.glob("*/conformal_run=1"))]

        assert command("run", "--run-id", "1").code == 0
        before = first_run()

        def assert_retry_repairs(step):
            assert first_run() == before
            assert command(step, "--run-id", "2").code == 0
            assert rows_of(out, TABLE_OF[step], "2") == rows_of(out, TABLE_OF[step], "1")
            assert len(stored(out, "runs").query("conformal_run == '2'")) == 1
            assert first_run() == before
            assert not list((out / "_conformal_spark").iterdir())

        return command, assert_retry_repairs

    return start


def killed_after(change, step, folder):
    command = (BIN / "python", ROOT / "tests/e2e/killed_after.py", change, step)
    log = folder / "driver.log"
    with background(
        *command, "--config", "job.yaml", "--run-id", "2", log=log, env=harness.environment(BIN)
    ) as driver:
        assert driver.wait(300) == -signal.SIGKILL, log.read_text()


# Two drafts are written; then the table and the record each have the old moved out, the new in.
@pytest.mark.parametrize("change", range(1, 6))
@pytest.mark.parametrize("step", TABLE_OF)
def test_a_killed_rerun_loses_nothing(job, tmp_path, step, change):
    command, assert_retry_repairs = job()
    assert command(step, "--run-id", "2").code == 0
    out, table = tmp_path / "out", TABLE_OF[step]
    earlier = rows_of(out, table, "2")
    killed_after(change, step, tmp_path)
    if change == 3:
        aside = [
            duckdb.sql(f"FROM '{out}/_conformal_spark/*/{age}/*.parquet'") for age in ("old", "new")
        ]
        assert len(aside[0]) == len(earlier) <= len(aside[1])
    else:
        assert rows_of(out, table, "2") == earlier
    if step == "calibrate":
        assert ("half-written" in command("score", "--run-id", "3").err) == (change in (3, 5))
    assert_retry_repairs(step)


def test_a_first_calibration_without_its_record_is_not_passed_over(job, tmp_path):
    command, assert_retry_repairs = job()
    killed_after(3, "calibrate", tmp_path)
    assert "run '2' is half-written" in command("score", "--run-id", "3").err
    assert_retry_repairs("calibrate")


@pytest.mark.parametrize("step", TABLE_OF)
def test_a_model_that_raises_or_a_kill_mid_task_loses_nothing(job, tmp_path, step):
    command, assert_retry_repairs = job(
        prediction=harness.save_switchable_model(tmp_path / "m.joblib", tmp_path)
    )
    assert command(step, "--run-id", "2").code == 0
    before = snapshot(tmp_path / "out")
    (tmp_path / "raise").touch()
    failed = command(step, "--run-id", "2")
    assert (failed.code, "the model broke" in failed.err) == (2, True)
    assert snapshot(tmp_path / "out") == before

    (tmp_path / "raise").rename(tmp_path / "hang")
    log, arguments = tmp_path / "driver.log", (step, "--config", "job.yaml", "--run-id", "2")
    with background(BIN / "conformal-spark", *arguments, log=log, env=harness.environment(BIN)):
        wait_for(lambda: list(tmp_path.glob("hanging-*")), log)
    (tmp_path / "hang").unlink()
    assert before.items() <= snapshot(tmp_path / "out").items()
    assert_retry_repairs(step)


def test_different_runs_write_at_once(job, tmp_path):
    job()

    def run(run_id):
        call(
            BIN / "conformal-spark",
            "run",
            "--config",
            "job.yaml",
            "--run-id",
            run_id,
            "--set",
            "output.path=new",
            cwd=tmp_path,
        )

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, "ab"))
    for run_id in "ab":
        assert rows_of(tmp_path / "new", "intervals", run_id) == rows_of(
            tmp_path / "out", "intervals", "1"
        )
