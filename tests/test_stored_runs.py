"""What is stored is whole, belongs to its run, and opens in later releases."""

import shutil
from pathlib import Path

import pytest
from pyspark.ml import Pipeline, PipelineModel
from sklearn.linear_model import LinearRegression

from conformal_spark import ConformalError
from conformal_spark.ml import ConformalEstimator, ConformalModel
from tests.format_1 import write as format_1
from tests.support import exact_threshold, noisy, snapshot, spec, stored

NEW = noisy(600, 3)


@pytest.fixture
def inputs(source):
    return {
        "calibration": source("cal", noisy(600, 2)),
        "scoring": source("new", NEW),
        "labels": source("labels", NEW) | {"key": "id"},
    }


def test_a_run_is_not_replaced_by_one_for_another_label(cli, inputs, tmp_path):
    cli("run", "--run-id", "1", inputs=inputs).assert_exit(0)
    before = snapshot(tmp_path / "out")
    cli("calibrate", "--run-id", "1", inputs=inputs, label="x").assert_refused("for the label 'y'")
    assert snapshot(tmp_path / "out") == before


@pytest.mark.parametrize("output", [None, {"database": "default", "prefix": "again_"}])
def test_a_repeated_step_voids_the_later_ones(cli, spark, source, inputs, tmp_path, output):
    job = {"inputs": inputs} | ({"output": output} if output else {})

    def table(name):
        return spark.table(f"again_{name}").toPandas() if output else stored(tmp_path / "out", name)

    for _ in range(2):
        cli("run", "--run-id", "1", **job).assert_exit(0, ") passed")
        assert len(table("runs")) == 3
    cli("score", "--run-id", "1", **job).assert_exit(0)
    assert (set(table("runs").step), len(table("coverage"))) == ({"calibrate", "score"}, 0)
    cli("evaluate", "--run-id", "1", **job).assert_exit(0)
    source("cal", noisy(600, 2, spread=(0.2, 0.2)))
    cli("calibrate", "--run-id", "1", **job).assert_exit(0, "voids the earlier evaluate and score")
    assert (list(table("runs").step), len(table("intervals"))) == (["calibrate"], len(NEW))
    cli("evaluate", "--run-id", "1", **job).assert_refused("calibrated again")
    cli("score", "--run-id", "1", **job).assert_exit(0)
    cli("report", "--html", tmp_path / "page.html", **job).assert_refused("no evaluated run")
    cli("evaluate", "--run-id", "1", **job).assert_exit(3)


def test_lost_and_doubled_files_are_noticed(cli, inputs, tmp_path):
    (tmp_path / "parts").mkdir()
    for part in range(4):
        NEW[part::4].to_parquet(tmp_path / f"parts/{part}.parquet", index=False)
    inputs["scoring"] = {"path": str(tmp_path / "parts")}
    cli("run", "--run-id", "1", inputs=inputs).assert_exit(0)
    _, *others = (tmp_path / "out/intervals").glob("*/*.parquet")
    assert others
    for file in others:
        file.unlink()
    cli("evaluate", "--run-id", "1", inputs=inputs).assert_refused("score step", "half-written")
    [file] = (tmp_path / "out/coverage").glob("*/*.parquet")
    shutil.copy(file, file.with_name("copy.parquet"))
    cli("report", "--html", tmp_path / "page.html").assert_refused("evaluate step", "half-written")


def test_a_damaged_record_is_named_and_its_remedy_works(cli, inputs, tmp_path):
    cli("run", "--run-id", "1", inputs=inputs).assert_exit(0)
    [file] = (tmp_path / "out/runs").glob("*/step=score/*.parquet")
    file.write_bytes(file.read_bytes()[:-20])
    cli("score", "--run-id", "2", inputs=inputs).assert_refused("conformal_run=1/step=score cannot")
    shutil.rmtree(file.parent)
    cli("score", "--run-id", "1", inputs=inputs).assert_exit(0)


def test_a_pipeline_can_be_saved_over_itself_and_notices_lost_thresholds(spark, tmp_path):
    rows, path = spark.createDataFrame(NEW), str(tmp_path / "model")
    ConformalEstimator(spec()).fit(rows).save(path)
    ConformalModel.load(path).write().overwrite().save(path)
    row = ConformalModel.load(path).transform(rows).first()
    assert row.interval_upper - row.pred == pytest.approx(exact_threshold((NEW.y - NEW.pred).abs()))
    for file in Path(path).glob("calibration/thresholds/*/*.parquet"):
        file.unlink()
    with pytest.raises(ConformalError, match="half-written"):
        ConformalModel.load(path)


def test_a_saved_pipeline_keeps_its_model_when_the_alias_moves(spark, tmp_path, mlflow):
    for slope in (2, 50):
        with mlflow.start_run():
            model = LinearRegression().fit(NEW[["x"]], slope * NEW.x)
            mlflow.sklearn.log_model(
                model, name="m", registered_model_name="moving", pip_requirements=[]
            )
    rows, client = spark.createDataFrame(NEW), mlflow.MlflowClient()
    client.set_registered_model_alias("moving", "champion", "1")
    stage = ConformalEstimator(spec(prediction={"model": "models:/moving@champion"}))
    Pipeline(stages=[stage]).fit(rows).save(str(tmp_path / "pipeline"))
    client.set_registered_model_alias("moving", "champion", "2")
    row = PipelineModel.load(str(tmp_path / "pipeline")).transform(rows).first()
    assert row.model_prediction == pytest.approx(2 * row.x)


@pytest.fixture
def released(tmp_path, monkeypatch):
    """What format 1 stored, in the working folder. Gives the thresholds that it must hold."""
    shutil.copytree(format_1.HERE, tmp_path, dirs_exist_ok=True)
    format_1.write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    rows = noisy(500, 0)
    return (rows.y - 2 * rows.x).abs().groupby(rows.g).agg(exact_threshold)


@pytest.mark.parametrize("kind", ["folder", "catalog"])
def test_output_of_format_1_is_scored_audited_and_reported(cli, spark, released, tmp_path, kind):
    output = format_1.OUTPUTS[kind] if kind == "catalog" else {"path": str(tmp_path / "folder")}
    if kind == "catalog":
        for statement in Path("catalog.sql").read_text().split(";\n"):
            name = statement.split()[2].rpartition(".")[2]
            spark.sql(f"{statement} LOCATION '{tmp_path}/warehouse/{name}'")
            spark.catalog.recoverPartitions(name)
    new = {"path": str(tmp_path / "new.csv")}
    job = format_1.SETTINGS | {"output": output}
    rows = noisy(600, 1)
    coverage = f"{((rows.y - 2 * rows.x).abs() <= rows.g.map(released)).mean():.1%}"

    cli("report", "--html", "page.html", **job).assert_exit(0)
    assert all(text in Path("page.html").read_text() for text in (coverage, "gate passed"))
    inputs = {"scoring": new, "labels": new | {"key": "id"}}
    for command, run_id in (("evaluate", "2026-03-01"), ("run", "2026-03-02")):
        cli(command, "--run-id", run_id, inputs=inputs, **job).assert_exit(
            0, f"Coverage {coverage}"
        )
    cli("report", "--html", "page.html", **job).assert_exit(0, "2026-03-02")

    def table(name):
        return (
            spark.table(f"old_{name}").toPandas() if kind == "catalog" else stored("folder", name)
        )

    days = table("intervals").sort_values("id").groupby("conformal_run")
    old, now = (day.drop(columns="conformal_run").to_numpy().tolist() for _, day in days)
    assert (len(old), old) == (600, now)
    assert sorted(table("runs").format_version) == [1, 1, 2, 2, 2]


def test_a_pipeline_of_format_1_scores_and_audits(spark, released, tmp_path):
    pipeline, rows = PipelineModel.load(str(tmp_path / "pipeline")), spark.createDataFrame(NEW)
    scored = pipeline.transform(rows).toPandas()
    assert list(scored.interval_upper) == pytest.approx(2 * NEW.x + NEW.g.map(released))
    overall = pipeline.stages[0].calibration.evaluate(rows).where("grouping = 'overall'").first()
    assert overall.n_covered == ((NEW.y - 2 * NEW.x).abs() <= NEW.g.map(released)).sum()
