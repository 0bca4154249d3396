"""Models as roles: files, MLflow, training, and MLlib pipelines."""

import os
from collections import Counter

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.regression import LinearRegression as SparkRegression
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from conformal_spark import ConformalError, calibrate
from conformal_spark.ml import ConformalEstimator
from conformal_spark.models.base import Batch
from conformal_spark.models.loading import load_models
from conformal_spark.spark.model_files import SparkModelFiles
from tests.support import exact_threshold, noisy, spec, stored
from tests.witness import Witness

ROWS = noisy(300, 0)


def line(seed=9):
    training = noisy(100, seed)
    return LinearRegression().fit(training[["x"]], training.y)


def test_a_model_gives_the_intervals_of_its_predictions(spark, tmp_path):
    model, new = line(), noisy(50, 1)
    joblib.dump(model, tmp_path / "m.joblib")
    new.loc[3, "x"] = np.nan
    calibration = calibrate(
        spark.createDataFrame(ROWS), spec(prediction={"model": tmp_path / "m.joblib"})
    )
    scored = calibration.transform(spark.createDataFrame(new)).toPandas()
    q = exact_threshold((ROWS.y - model.predict(ROWS[["x"]])).abs())
    np.testing.assert_allclose(scored.interval_lower.drop(3), model.predict(new[["x"]].drop(3)) - q)
    assert Counter(scored.interval_status) == {"ok": 49, "invalid_input": 1}


def test_a_model_loads_once_per_worker_and_runs_once_per_row_on_one_thread(spark, tmp_path):
    joblib.dump(Witness(tmp_path / "log"), tmp_path / "m.joblib")
    rows = spark.range(0, 150_000, 1, 6).selectExpr("double(id) AS x", "randn(0) AS y", "id % 2 g")
    settings = spec(prediction={"model": tmp_path / "m.joblib", "features": "x"}, group_by="g")
    calibration = calibrate(rows, settings)
    calibration.transform(rows).where("interval_upper > 0").write.format("noop").mode(
        "append"
    ).save()
    events = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    # Each of the 12 tasks also probes two rows, and fills up its blocks of 16.
    predicted = sum(int(event[2]) for event in events if event[0] == "predict")
    assert 0 <= predicted - 2 * 150_000 <= 12 * 3 * 16
    assert {event[3] for event in events if event[0] == "predict"} == {"1"}
    loads = Counter(
        event[1] for event in events if event[0] == "load" and event[1] != str(os.getpid())
    )
    assert set(loads.values()) == {1}


def test_rows_that_are_scored_and_evaluated_meet_the_model_once(cli, source, tmp_path):
    joblib.dump(Witness(tmp_path / "log"), tmp_path / "m.joblib")
    new = noisy(1000, 1)
    inputs = dict.fromkeys(["scoring", "evaluation"], source("new", new))
    inputs["calibration"] = source("cal", ROWS)
    model = {"model": str(tmp_path / "m.joblib"), "features": "x"}
    assert cli("run", inputs=inputs, prediction=model, segments="g").code == 0
    events = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    predicted = sum(int(event[2]) for event in events if event[0] == "predict")
    assert 0 <= predicted - len(ROWS) - len(new) <= 2 * 3 * 16
    covered = (new.y.abs() <= exact_threshold(ROWS.y.abs())).groupby(new.g).sum()
    coverage = stored(tmp_path / "out", "coverage").set_index("segment").n_covered
    assert dict(coverage) == {"overall": covered.sum(), **covered}


def test_scoring_with_another_model_is_refused(cli, source, tmp_path):
    inputs = {"calibration": source("cal", ROWS), "scoring": source("new", ROWS)}
    joblib.dump(line(), tmp_path / "m.joblib")
    assert (
        cli("calibrate", inputs=inputs, prediction={"model": str(tmp_path / "m.joblib")}).code == 0
    )
    (tmp_path / "m.joblib").rename(tmp_path / "moved.joblib")
    moved = {"model": str(tmp_path / "moved.joblib")}
    assert cli("score", inputs=inputs, prediction=moved).code == 0
    assert "model_prediction" in stored(tmp_path / "out", "intervals")
    joblib.dump(line(seed=10), tmp_path / "moved.joblib")
    done = cli("score", inputs=inputs, prediction=moved)
    assert done.code == 2
    assert "is not the one that was calibrated" in done.err


@pytest.mark.parametrize(("fitted_on", "written"), [(["07", "8"], "8"), ([7, 8], "08")])
def test_csv_features_are_read_as_they_were_calibrated(cli, source, tmp_path, fitted_on, written):
    rows = pd.DataFrame({"zip": fitted_on * 10, "y": [0.0, 100.0] * 10})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LinearRegression())
    joblib.dump(model.fit(rows[["zip"]], rows.y), tmp_path / "m.joblib")
    (tmp_path / "new.csv").write_text(f"zip\n{written}\n")
    inputs = {"calibration": source("cal", rows), "scoring": {"path": str(tmp_path / "new.csv")}}
    for step in ("calibrate", "score"):
        assert cli(step, inputs=inputs, prediction={"model": str(tmp_path / "m.joblib")}).code == 0
    assert list(stored(tmp_path / "out", "intervals").model_prediction) == [pytest.approx(100)]


def test_a_refused_category_does_not_pass_for_a_refused_gap(spark, tmp_path):
    encoder = make_column_transformer((OneHotEncoder(), ["g"]), (SimpleImputer(), ["x"]))
    fitted = make_pipeline(encoder, LinearRegression()).fit(ROWS[["g", "x"]], ROWS.y)
    joblib.dump(fitted, tmp_path / "m.joblib")
    [model] = load_models(
        SparkModelFiles(spark), spec(prediction={"model": tmp_path / "m.joblib"})
    ).values()
    with pytest.raises(RuntimeError, match="unknown categories"):
        model.predict(
            Batch(pd.DataFrame({"g": ["never seen", "a"], "x": np.nan}), {}), [None], False
        )


def test_unusable_model_files_are_explained(spark, tmp_path):
    (tmp_path / "text.joblib").write_text("hello")
    joblib.dump({"a": 1}, tmp_path / "dict.joblib")
    joblib.dump(LinearRegression().fit(ROWS[["y"]], ROWS.y), tmp_path / "leak.joblib")
    causes = {
        "none": "does not exist",
        "text": "Cannot load",
        "dict": "holds a dict",
        "leak": "label",
    }
    for name, message in causes.items():
        with pytest.raises(ConformalError, match=message):
            load_models(
                SparkModelFiles(spark), spec(prediction={"model": tmp_path / f"{name}.joblib"})
            )


def test_skops_files_load_through_spark_uris(spark, tmp_path):
    skops.io.dump(line(), tmp_path / "m.skops")
    [model] = load_models(
        SparkModelFiles(spark), spec(prediction={"model": (tmp_path / "m.skops").as_uri()})
    ).values()
    np.testing.assert_array_equal(
        model.predict(Batch(ROWS[["x"]], {}), [None], False)[:, 0], line().predict(ROWS[["x"]])
    )


def test_mlflow_uris_resolve_to_a_version(spark, tmp_path, mlflow):
    for seed in (1, 2):
        with mlflow.start_run() as run:
            mlflow.sklearn.log_model(
                line(seed), name="m", registered_model_name="eta", pip_requirements=[]
            )
    mlflow.MlflowClient().set_registered_model_alias("eta", "champion", "1")
    run_uri = f"runs:/{run.info.run_id}/m"
    for uri, resolved, seed in [
        ("models:/eta@champion", "models:/eta/1", 1),
        ("models:/eta/latest", "models:/eta/2", 2),
        (run_uri, run_uri, 2),
    ]:
        [model] = load_models(SparkModelFiles(spark), spec(prediction={"model": uri})).values()
        assert (model.reference.model, model.estimator().coef_) == (resolved, line(seed).coef_)


def test_train_fits_what_is_missing_and_keeps_what_exists(cli, source, tmp_path):
    rows = noisy(4000, 0)
    rows.loc[::7, "g"], rows.loc[::9, "x"] = None, np.nan
    paths = {role: tmp_path / f"{role}.joblib" for role in ("prediction", "scale")}
    settings = {role: {"model": str(path)} for role, path in paths.items()} | {
        "method": "normalized",
        "features": ["x", "g"],
        "train": {"max_rows": 2000},
        "inputs": {"training": source("train", rows)},
    }
    assert cli("train", **settings).out.count("on 2,000 rows") == 2
    first = {role: joblib.load(path) for role, path in paths.items()}
    probe = noisy(4, 1).assign(g=["a", "b", "never seen", np.nan], x=0.0)[["x", "g"]]
    scales = first["scale"].predict(probe)
    assert scales.min() > 0
    assert scales[1] > 1.5 * scales[0]
    assert len(first["scale"].predict(probe[3:])) == 1

    written = paths["prediction"].stat().st_mtime_ns
    paths["scale"].unlink()
    assert "Kept the prediction model" in cli("train", **settings).out
    assert paths["prediction"].stat().st_mtime_ns == written
    np.testing.assert_array_equal(joblib.load(paths["scale"]).predict(probe), scales)


def test_calibration_as_a_pipeline_stage_after_mllib(spark, tmp_path):
    assembler = VectorAssembler(inputCols=["x"], outputCol="features")
    training, fit_on = (spark.createDataFrame(rows) for rows in (noisy(100, 9), ROWS))
    regression = Pipeline(stages=[assembler, SparkRegression(labelCol="y")]).fit(training)
    stage = ConformalEstimator(spec(prediction="prediction"))
    Pipeline(stages=[regression, stage]).fit(fit_on).save(str(tmp_path / "pipeline"))
    row = PipelineModel.load(str(tmp_path / "pipeline")).transform(fit_on).first()
    q = exact_threshold((ROWS.y - line().predict(ROWS[["x"]])).abs())
    assert row.interval_upper - row.prediction == pytest.approx(q)


def test_a_regressor_fitted_on_the_calibration_rows_is_refused(spark):
    training = [
        VectorAssembler(inputCols=["x"], outputCol="features"),
        SparkRegression(labelCol="y"),
    ]
    stage = ConformalEstimator(spec(prediction="prediction"))
    for stages in ([*training, stage], [Pipeline(stages=training), Pipeline(stages=[stage])]):
        with pytest.raises(ConformalError, match="is fitted on the calibration rows"):
            Pipeline(stages=stages).fit(spark.createDataFrame(ROWS))
