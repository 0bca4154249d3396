"""Features of every type, several outputs, and estimators in memory.

Labels are the true prediction plus 1..19, so q = 18, and a prediction of 20 gives [2, 38].
"""

import pickle
from datetime import date
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from pyspark.ml.linalg import Vectors
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from conformal_spark import ConformalError, calibrate, load
from tests import engines
from tests.support import ends, labelled, spec, stored
from tests.witness import Witness

TWENTY, UNUSABLE = (2, 38, "ok"), (None, None, "invalid_input")


def intervals(spark, model, kind, known, *new, name="x"):
    """The model predicts 20 for `known`."""
    schema = f"`{name}` {kind}, y double" if kind else [name, "y"]
    rows = spark.createDataFrame([(known, 20.0 + step) for step in range(1, 20)], schema)
    calibration = calibrate(rows, spec(prediction={"model": model, "features": [name]}))
    rows = spark.createDataFrame([(value, 0.0) for value in (known, *new)], schema).coalesce(1)
    return [ends(row) for row in calibration.transform(rows).collect()]


def test_a_boolean_with_a_null(spark):
    model = make_pipeline(SimpleImputer(strategy="constant", fill_value=1.5), LinearRegression())
    model.fit(pd.DataFrame({"x": [0, 1, np.nan]}), [0, 20, 30])
    assert intervals(spark, model, "boolean", True, None) == [TWENTY, (12, 48, "ok")]


def test_a_date_that_a_pipeline_reads_as_a_time(spark):
    day = FunctionTransformer(lambda rows: rows.x.dt.day.to_frame())
    times = pd.DataFrame({"x": pd.to_datetime(["2026-01-01", "2026-01-03"])})
    model = make_pipeline(day, LinearRegression()).fit(times, [1, 3])
    assert intervals(spark, model, "date", date(2026, 3, 20), None) == [TWENTY, UNUSABLE]


def test_a_decimal(spark):
    model = LinearRegression().fit([[0], [1]], [0, 8])
    assert intervals(spark, model, "decimal(5,2)", Decimal("2.5")) == [TWENTY]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("array<double>", [0.0, 2.0]),
        ("array<int>", [0, 2]),
        (None, Vectors.dense(0, 2)),
        (None, Vectors.sparse(2, {1: 2})),
    ],
)
def test_an_array_or_a_vector_for_a_model_that_was_fitted_on_a_matrix(spark, kind, value):
    model = LinearRegression().fit([[0, 0], [1, 0], [0, 1]], [0, 1, 10])
    assert intervals(spark, model, kind, value, None) == [TWENTY, UNUSABLE]


def test_an_array_of_another_length_is_refused(spark):
    model = LinearRegression().fit(np.eye(3), [0, 1, 10])
    with pytest.raises(ConformalError, match="reads 3 columns, and its `features` make 2"):
        intervals(spark, model, "array<double>", [0.0, 2.0])


@pytest.mark.parametrize("as_array", [False, True])
def test_lightgbm_takes_the_tables_real_names(spark, as_array):
    lightgbm = pytest.importorskip("lightgbm")
    rows = pd.DataFrame({"trip km": [0.0, 1.0] * 50})
    model = lightgbm.LGBMRegressor(n_estimators=1, learning_rate=1, verbose=-1)
    model.fit(rows.to_numpy() if as_array else rows, 20 * rows["trip km"])
    assert intervals(spark, model, "double", 1.0, name="trip km") == [TWENTY]


def test_several_outputs_need_a_choice(spark):
    model = LinearRegression().fit([[0], [1]], [[0, 0], [20, 40]])
    with pytest.raises(ConformalError, match=r"output\(s\) 0, 1. Name one"):
        intervals(spark, model, "double", 1.0)


class TwoEnds(Witness):
    def predict(self, rows):
        return np.add.outer(super().predict(rows).to_numpy(), [-1, 1])


def test_a_model_in_two_roles_runs_once(spark, tmp_path):
    joblib.dump(TwoEnds(tmp_path / "log"), tmp_path / "m.joblib")
    low, high = ({"model": tmp_path / "m.joblib", "output": at} for at in (0, 1))
    rows = spark.range(0, 1600, 1, 1).selectExpr("double(id) AS x", "double(id % 19 + 1) AS y")
    calibration = calibrate(rows, spec(method="cqr", low=low, high=high, features="x"))
    events = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert sum(int(event[2]) for event in events if event[0] == "predict") == 1600 + 2 * 16
    row = calibration.transform(rows).first()
    assert (row.model_low, row.model_high, ends(row)) == (-1, 1, (-18, 18, "ok"))


def test_a_failure_under_another_scikit_learn_names_both_versions(spark, tmp_path, monkeypatch):
    model = LinearRegression().fit([[0], [1]], [0, 20])
    del model.intercept_
    with monkeypatch.context() as patch:
        patch.setattr("sklearn.base.__version__", "0.24.2")
        (tmp_path / "m.pkl").write_bytes(pickle.dumps(model))
    with pytest.raises(
        ConformalError, match=f"intercept_.* 0.24.2, and this is {sklearn.__version__}"
    ):
        intervals(spark, tmp_path / "m.pkl", "double", 1.0)


def test_a_file_that_is_named_as_data_is_never_unpickled(spark, tmp_path):
    joblib.dump(Witness(tmp_path / "log"), tmp_path / "m.txt")
    with pytest.raises(ConformalError, match="is no file of LightGBM"):
        intervals(spark, tmp_path / "m.txt", "double", 1.0)
    assert not (tmp_path / "log").exists()


def saved_from_memory(spark, folder):
    model = LinearRegression().fit(pd.DataFrame({"x": [0, 1]}), [0, 20])
    model.ballast_ = np.random.default_rng(0).bytes(3 * 2**20)
    rows = labelled({"a": range(21, 40)}).assign(x=1.0)
    calibrate(spark.createDataFrame(rows), spec(prediction=model)).save(folder / "out", "v1")
    return rows


def test_a_large_estimator_in_memory_is_saved_and_loaded(spark, tmp_path):
    rows = saved_from_memory(spark, tmp_path)
    loaded = load(spark, tmp_path / "out")
    assert ends(loaded.transform(spark.createDataFrame(rows)).first()) == TWENTY
    assert ends(engines.predictor_of(loaded, tmp_path).predict({"x": 1})) == TWENTY


def test_the_job_scores_with_an_estimator_that_a_notebook_saved(cli, source, spark, tmp_path):
    rows = saved_from_memory(spark, tmp_path)
    inputs = {"scoring": source("new", rows)}
    cli("score", "--run-id", "v2", prediction={"model": "(stored)"}, inputs=inputs).assert_exit(0)
    assert ends(stored(tmp_path / "out", "intervals").iloc[0]) == TWENTY


def test_another_output_contradicts_the_calibration(cli, source, tmp_path):
    joblib.dump(LinearRegression().fit([[0], [1]], [[0, 0], [20, 40]]), tmp_path / "m.joblib")
    model = {"model": str(tmp_path / "m.joblib"), "features": "pred"}
    inputs = dict.fromkeys(["calibration", "scoring"], source("cal", labelled({"a": range(30)})))
    cli("calibrate", prediction=model | {"output": 0}, inputs=inputs).assert_exit(0)
    cli("score", prediction=model | {"output": 1}, inputs=inputs).assert_refused("contradicts")


def test_a_time_zone_that_changes_after_transform_stops_the_job(spark, setting):
    hour = FunctionTransformer(lambda rows: rows.x.dt.hour.to_frame())
    model = make_pipeline(hour, LinearRegression())
    model.fit(pd.DataFrame({"x": pd.to_datetime([0, 1], unit="h")}), [0, 1])
    setting("spark.sql.session.timeZone", "UTC")
    rows = spark.range(1, 20).selectExpr("timestamp_seconds(72000) AS x", "20 + id AS y")
    calibration = calibrate(rows, spec(prediction={"model": model, "features": "x"}))
    scored = calibration.transform(rows)
    assert ends(scored.first()) == TWENTY
    setting("spark.sql.session.timeZone", "Asia/Tokyo")
    with pytest.raises(Exception, match="time zone has changed"):
        scored.collect()


def encoding(values, *before):
    """It predicts 20 for the first value, 10 for the second, and 0 for the third."""
    encoder = make_pipeline(*before, OneHotEncoder(handle_unknown="ignore"))
    model = make_pipeline(make_column_transformer((encoder, ["x"])), LinearRegression())
    wrapped = TransformedTargetRegressor(VotingRegressor([("only", model)]))
    return wrapped.fit(pd.DataFrame({"x": values}), [20, 10, 0])


def test_an_encoder_gets_gaps_and_long_codes_as_it_knows_them(spark):
    model = encoding([None, "a", "b"], SimpleImputer(strategy="constant"))
    assert intervals(spark, model, "string", None) == [TWENTY]
    assert intervals(spark, encoding([2**60 + 1, 2**60, 0]), "bigint", 2**60 + 1) == [TWENTY]


@pytest.mark.parametrize(
    ("values", "kind", "given", "wanted"),
    [
        (["true", "false", "open"], "boolean", True, "string"),
        ([1, 2, 3], "string", "1", "bigint"),
        (pd.to_datetime([0, 1, 2], unit="D"), "date", date(1970, 1, 1), "timestamp_ntz"),
    ],
)
def test_a_type_that_an_encoder_would_not_recognise_is_refused(spark, values, kind, given, wanted):
    with pytest.raises(ConformalError, match=f"types: {{x: {wanted}}}"):
        intervals(spark, encoding(values), kind, given)
