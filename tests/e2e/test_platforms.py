"""Other Sparks, and installs outside the checkout."""

import json
import sys

import joblib
import pytest
from sklearn.linear_model import LinearRegression

from conformal_spark import calibrate
from tests import engines
from tests.e2e import harness
from tests.e2e.harness import BIN, QUICK_JVM, ROOT, SPARK_HOME, background, call, code_blocks
from tests.support import noisy, spec, stored

pytestmark = pytest.mark.e2e
CLIENT = ROOT / ".venv-client/bin"
OLD = ROOT / ".venv-spark35/bin"


def test_the_core_passes_on_pyspark_3_5():
    files = ("known_answers", "quantiles", "cli", "input_files", "models", "trees", "audit")
    files += ("context", "as_written", "shared_rows", "stored_runs", "gate", "api", "engines")
    paths = [f"tests/test_{name}.py" for name in (*files, "model_inputs")]
    paths.append("tests/test_narrower.py::test_the_job_stores_what_it_learned")
    slow = "not rarely and not finds_late and not any_company and not too_many"
    call(
        OLD / "python",
        "-m",
        "pytest",
        "-q",
        *paths,
        "-k",
        slow,
        cwd=ROOT,
        env=harness.environment(OLD),
    )


def test_the_api_passes_on_spark_connect_with_only_the_client_installed(tmp_path):
    port, log = harness.free_port(), tmp_path / "server.log"
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.sql.shuffle.partitions": 2,
        "spark.ui.enabled": "false",
    }
    server = [
        *(
            SPARK_HOME / "bin/spark-submit",
            "--master",
            "local[2]",
            "--driver-java-options",
            QUICK_JVM,
        ),
        *(part for name, value in settings.items() for part in ("--conf", f"{name}={value}")),
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"),
    ]
    env = harness.environment(BIN, SPARK_HOME=SPARK_HOME, PYSPARK_PYTHON=BIN / "python")
    with background(*server, log=log, env=env):
        harness.wait_for(lambda: "Spark Connect server started" in log.read_text(), log)
        call(
            *(CLIENT / "pytest", "-q", "tests/test_known_answers.py"),
            "tests/test_context.py::test_derive_is_a_repeatable_function_of_its_own_row",
            "tests/test_context.py::test_derive_sees_the_types_that_it_was_calibrated_on",
            "tests/test_quantiles.py::test_thresholds_equal_a_numpy_sort",
            "tests/test_models.py::test_a_model_gives_the_intervals_of_its_predictions",
            "tests/test_audit.py::test_discovery_reports_a_weak_slice_and_nothing_where_there_is_none",
            "tests/test_api.py::test_a_calibration_is_saved_and_loaded",
            "tests/test_narrower.py::test_bins_and_a_scale_of_a_models_predictions",
            "tests/test_model_inputs.py::test_a_large_estimator_in_memory_is_saved_and_loaded",
            "tests/test_api.py::test_a_pandas_frame_is_explained",
            cwd=ROOT,
            env=harness.environment(CLIENT, CONFORMAL_TEST_REMOTE=f"sc://127.0.0.1:{port}"),
        )


def test_the_wheel_leaves_an_installed_pyspark_alone(tmp_path):
    [wheel] = (ROOT / "dist").glob("*.whl")
    call(
        OLD / "python",
        "-m",
        "pip",
        "install",
        "--dry-run",
        "--report",
        "plan.json",
        wheel,
        cwd=tmp_path,
    )
    planned = [
        item["metadata"]["name"]
        for item in json.loads((tmp_path / "plan.json").read_text())["install"]
    ]
    assert planned == ["conformal-spark"]


def test_the_demo_runs_from_a_git_url_and_from_the_wheel(tmp_path):
    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    installed, [wheel] = tmp_path / "env/bin", (ROOT / "dist").glob("*.whl")
    for origin, package in (
        ("git", f"conformal-spark[spark] @ git+file://localhost{ROOT}"),
        ("wheel", f"{wheel}[spark]"),
    ):
        call(
            installed / "pip",
            "install",
            "-c",
            ROOT / "requirements/pins.txt",
            package,
            cwd=tmp_path,
        )
        call(
            installed / "conformal-spark",
            "demo",
            "--folder",
            origin,
            cwd=tmp_path,
            env=harness.environment(),
        )
        coverage = (
            stored(tmp_path / origin / "tables", "coverage")
            .set_index(["segment", "conformal_run"])
            .coverage
        )
        assert list(coverage["overall"]) == pytest.approx([0.9] * 4, abs=0.01)
        assert list(coverage["70+"].sort_index()) == pytest.approx([0.74, 0.9, 0.9, 0.9], abs=0.015)
        assert (tmp_path / origin / "report.html").exists()
        call(installed / "pip", "uninstall", "-y", "conformal-spark", cwd=tmp_path)


def test_a_predictor_needs_neither_pyspark_nor_java(spark, tmp_path):
    rows = noisy(200, 0)
    joblib.dump(LinearRegression().fit(rows[["x"]], rows.y), tmp_path / "m.joblib")
    settings = spec(prediction={"model": tmp_path / "m.joblib"}, group_by="g")
    calibration = calibrate(spark.createDataFrame(noisy(200, 1)), settings)
    engines.predictor_of(calibration, tmp_path)
    script = (
        "import importlib.util; from conformal_spark import Predictor;"
        "assert not importlib.util.find_spec('pyspark');"
        "print(Predictor.load('cal.json').predict({'g': 'a', 'x': 0.5})['interval_upper'])"
    )
    env = {"PATH": "", "PYTHONPATH": str(ROOT / "dist/conformal_spark.zip")}
    printed = call(ROOT / ".venv-packed/bin/python", "-c", script, cwd=tmp_path, env=env)
    expected = calibration.transform(spark.sql("SELECT 'a' g, 0.5D x")).first().interval_upper
    assert float(printed) == expected


def test_the_tutorial(tmp_path):
    for name, language in (("prepare.py", "python"), ("nhanes.yaml", "yaml")):
        [content] = code_blocks("docs/tutorial.md", language)
        (tmp_path / name).write_text(content)
    output = call("sh", "-ec", "".join(code_blocks("docs/tutorial.md", "sh")), cwd=tmp_path)
    assert "alpha lowered to" in output
    coverage = stored(tmp_path / "out", "coverage").set_index(["segment", "conformal_run"])
    for method in ("1-normalized", "2-cqr"):
        assert coverage.coverage["overall", method] == pytest.approx(0.9, abs=0.03)
        assert coverage.mean_width["70+", method] > 1.5 * coverage.mean_width["8-17", method]
