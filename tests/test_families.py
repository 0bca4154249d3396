"""Each family of models gives the library's own predictions, with the real libraries."""

import hashlib
import json
from functools import cache

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from pyspark.ml import Pipeline
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.ml.regression import DecisionTreeRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from conformal_spark import ConformalError, Predictor, calibrate
from conformal_spark.models.files import ModelFiles
from conformal_spark.models.loading import Calibrated, load_models
from tests import real_data
from tests.support import spec, stored

TEXTS = ["carrier", "dest"]
FEATURES = ["dep_delay", "carrier", "month", "dest", "is_early"]


@cache
def flights():
    """With gaps in every feature, and as the libraries get it: `month` is a category too."""
    rows = real_data.flights().sample(4000, random_state=0).reset_index(drop=True)
    rows["is_early"] = (rows.sched_dep_time < 900).astype("boolean")
    rows = rows.astype({"month": "Int64"})
    for at, name in enumerate(FEATURES):
        rows.loc[at::97, name] = None
    own = rows[FEATURES].astype({"is_early": float, "month": float})
    own = own.astype(dict.fromkeys(TEXTS, "category"))
    own["month"] = pd.Categorical(own.month, range(1, 13))
    return rows, own, rows.y + 10 * (rows.carrier == "UA") + 9 * (rows.month == 7).fillna(False)


def training():
    rows, own, label = flights()
    return own[rows.split == "train"], label[rows.split == "train"].astype(float)


def lightgbm_model():
    return lightgbm.LGBMRegressor(n_estimators=20, verbose=-1).fit(*training()), flights()[1]


def xgboost_model():
    return xgboost.XGBRegressor(n_estimators=20, enable_categorical=True).fit(
        *training()
    ), flights()[1]


def catboost_model(loss="RMSE"):
    rows, own, label = flights()
    whole = own.dropna(subset=[*TEXTS, "month"]).astype({"month": int, "carrier": str, "dest": str})
    model = catboost.CatBoostRegressor(
        20, loss_function=loss, cat_features=[*TEXTS, "month"], verbose=0, allow_writing_files=False
    )
    kept = whole.index[rows.split[whole.index] == "train"]
    return model.fit(whole.loc[kept], label[kept].astype(float).clip(0, 100)), whole


def search_model():
    search = GridSearchCV(lightgbm_model()[0], {"num_leaves": [4, 8]}, cv=2)
    return search.fit(*training()), flights()[1]


def encoder_model():
    rows = flights()[0]
    own = rows[["carrier", "dep_delay"]].assign(carrier=rows.carrier.replace({np.nan: None}))
    encoder = OneHotEncoder(sparse_output=False, handle_unknown="ignore")
    model = make_pipeline(
        make_column_transformer((encoder, ["carrier"]), remainder="passthrough"),
        HistGradientBoostingRegressor(max_iter=20),
    )
    return model.fit(own, rows.y + 50 * own.carrier.isna()), own


SAVED = {
    "lightgbm.txt": (lightgbm_model, lambda m, path: m.booster_.save_model(path)),
    "lightgbm-booster.joblib": (lightgbm_model, lambda m, path: joblib.dump(m.booster_, path)),
    "lightgbm-search.joblib": (search_model, joblib.dump),
    "xgboost.json": (xgboost_model, lambda m, path: m.save_model(path)),
    "xgboost.ubj": (xgboost_model, lambda m, path: m.get_booster().save_model(path)),
    "xgboost.joblib": (xgboost_model, joblib.dump),
    "catboost.cbm": (lambda: catboost_model("Poisson"), lambda m, path: m.save_model(path)),
    "catboost.joblib": (catboost_model, joblib.dump),
    "encoder.joblib": (encoder_model, joblib.dump),
}


@pytest.fixture
def predicted(cli, source, setting, tmp_path):
    """The model's column of the intervals by row, from batches with few of the categories."""

    def run(model):
        setting("spark.sql.execution.arrow.maxRecordsPerBatch", 150)
        rows = flights()[0].assign(id=lambda table: table.index).sort_values("carrier")
        inputs = {"calibration": source("cal", rows[rows.split == "cal"])}
        inputs["scoring"] = source("new", rows[rows.split == "test"].iloc[:, ::-1])
        settings = {"prediction": model, "inputs": inputs, "max_invalid_share": 0.1}
        for step in ("calibrate", "score"):
            cli(step, **settings).assert_exit(0)
        return stored(tmp_path / "out", "intervals").set_index("id").model_prediction

    return run


def assert_own(found, model, own):
    expected = pd.Series(model.predict(own), own.index, float).reindex(found.index)
    assert expected.nunique() > 30
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", SAVED)
def test_predictions_are_the_librarys_own(predicted, cli, tmp_path, name):
    make, save = SAVED[name]
    model, own = make()
    save(model, str(tmp_path / name))
    reference = {"model": str(tmp_path / name)}
    assert_own(predicted(reference), model, own)
    cli("export", "--to", tmp_path / "cal.json", prediction=reference).assert_exit(0)
    served = Predictor.load(tmp_path / "cal.json").predict(flights()[0])
    assert_own(served.model_prediction, model, own)


@pytest.mark.parametrize("flavour", ["lightgbm", "xgboost", "catboost"])
def test_boosters_in_an_mlflow_folder(predicted, mlflow, tmp_path, flavour):
    model, own = SAVED[next(name for name in SAVED if name.startswith(flavour))][0]()
    getattr(mlflow, flavour).save_model(model, str(tmp_path / "m"), pip_requirements=[])
    assert_own(predicted({"model": str(tmp_path / "m")}), model, own)


def test_categories_that_the_model_does_not_record_are_asked_for(predicted, spark, tmp_path):
    rows, own, label = flights()
    codes = own.carrier.cat.codes.replace(-1, np.nan).to_frame("carrier").join(own.dep_delay)
    model = xgboost.XGBRegressor(n_estimators=20, feature_types=["c", "q"], enable_categorical=True)
    model.fit(codes.to_numpy(), label.astype(float)).save_model(tmp_path / "m.ubj")
    reference = {"model": str(tmp_path / "m.ubj"), "features": ["carrier", "dep_delay"]}
    with pytest.raises(ConformalError, match="does not record how the values of carrier"):
        calibrate(
            spark.createDataFrame(rows[["carrier", "dep_delay", "y"]].dropna()),
            spec(prediction=reference),
        )
    categories = {"carrier": list(own.carrier.cat.categories)}
    assert_own(predicted(reference | {"categories": categories}), model, codes)


def spark_pipeline(spark, invalid="keep"):
    rows = spark.createDataFrame(flights()[0][["carrier", "distance", "y"]].dropna())
    stages = [
        StringIndexer(inputCol="carrier", outputCol="dest", handleInvalid=invalid),
        VectorAssembler(inputCols=["dest", "distance"], outputCol="features"),
        DecisionTreeRegressor(labelCol="y", maxDepth=8),
    ]
    return Pipeline(stages=stages).fit(rows), rows


def test_a_spark_ml_model_runs_without_a_udf(predicted, spark, tmp_path, capsys):
    model, rows = spark_pipeline(spark)
    model.save(str(tmp_path / "m"))
    found = predicted({"model": str(tmp_path / "m")})
    new = spark.read.parquet(str(tmp_path / "new.parquet")).drop("dest")
    own = model.transform(new).select("id", "prediction").toPandas().set_index("id").prediction
    np.testing.assert_array_equal(found, own[found.index])
    calibrate(rows, spec(prediction={"model": tmp_path / "m"})).transform(rows).explain()
    assert "Python" not in capsys.readouterr().out


@pytest.mark.parametrize(("invalid", "message"), [("skip", "drops"), ("error", "handleInvalid")])
def test_a_spark_ml_model_loses_no_row(cli, source, spark, tmp_path, invalid, message):
    spark_pipeline(spark, invalid)[0].save(str(tmp_path / "m"))
    inputs = {"calibration": source("cal", flights()[0])}
    done = cli("calibrate", prediction={"model": str(tmp_path / "m")}, inputs=inputs)
    done.assert_refused(message)


def test_any_mlflow_model_loads_with_its_code(predicted, mlflow, spark, tmp_path, monkeypatch):
    (tmp_path / "own_rule.py").write_text("def late(rows):\n    return rows.distance / 7\n")

    class Own(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            import own_rule

            return pd.DataFrame({"early": 0.0, "late": own_rule.late(model_input)})

    sample = pd.DataFrame({"distance": np.array([1], np.int32), "carrier": ["UA"]})
    mlflow.pyfunc.save_model(
        str(tmp_path / "m"),
        python_model=Own(),
        code_paths=[str(tmp_path / "own_rule.py")],
        signature=mlflow.models.infer_signature(sample),
        pip_requirements=[],
    )
    reference = {"model": str(tmp_path / "m"), "output": "late"}
    found = predicted(reference)
    np.testing.assert_array_equal(found, flights()[0].distance[found.index] / 7)
    [record] = stored(tmp_path / "out", "runs").query("step == 'calibrate'").spec
    assert json.loads(record)["prediction"]["features"] == ["distance", "carrier"]
    monkeypatch.setenv("MLFLOW_ALLOW_MODEL_CODE_EXECUTION", "false")
    with pytest.raises(ConformalError, match="MLFLOW_ALLOW_MODEL_CODE_EXECUTION"):
        calibrate(spark.range(1), spec(prediction=reference))


def test_changed_mlflow_code_is_another_model(cli, source, mlflow, tmp_path):
    (tmp_path / "helper.py").write_text("")
    model, _ = lightgbm_model()
    code = [str(tmp_path / "helper.py")]
    mlflow.lightgbm.save_model(
        model.booster_, str(tmp_path / "m"), code_paths=code, pip_requirements=[]
    )
    inputs = dict.fromkeys(["calibration", "scoring"], source("cal", flights()[0]))
    settings = {"prediction": {"model": str(tmp_path / "m")}, "inputs": inputs}
    cli("calibrate", **settings).assert_exit(0)
    (tmp_path / "m/code/helper.py").write_text("changed = True")
    cli("score", **settings).assert_refused("not the one that was calibrated")


def test_an_mlflow_model_still_has_the_hash_that_format_1_stored(mlflow, tmp_path):
    (tmp_path / "helper.py").write_text("")
    options = {"code_paths": [str(tmp_path / "helper.py")], "serialization_format": "cloudpickle"}
    mlflow.sklearn.save_model(
        encoder_model()[0], str(tmp_path / "m"), pip_requirements=[], **options
    )
    hashes = {"prediction": hashlib.sha256((tmp_path / "m/model.pkl").read_bytes()).hexdigest()}
    settings = spec(
        prediction={
            "model": tmp_path / "m",
        }
    )
    [model] = load_models(ModelFiles(), settings, Calibrated(hashes)).values()
    assert (model.sha256, model.reference.null_as_none) == (hashes["prediction"], ())
    assert model.reference.features == ("carrier", "dep_delay")


def in_memory(spark, model, rows, **more):
    frame = spark.createDataFrame(rows.assign(y=0.0))
    calibration = calibrate(frame, spec(prediction={"model": model, **more}))
    return calibration.transform(frame).toPandas().model_prediction


def test_xgboosts_broken_record_of_other_alphabets_is_not_used(spark):
    rows = pd.DataFrame({"town": ["Basel", "Genève", "Zürich", "東京"] * 10})
    own = rows.astype("category")
    model = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True).fit(
        own, own.town.cat.codes
    )
    with pytest.raises(ConformalError, match="does not record how the values of town"):
        in_memory(spark, model, rows)
    found = in_memory(spark, model, rows, categories={"town": list(own.town.cat.categories)})
    np.testing.assert_array_equal(found, model.predict(own))


def test_a_linear_xgboost_model(spark):
    rows = pd.DataFrame({"x": np.arange(30.0)})
    model = xgboost.XGBRegressor(booster="gblinear").fit(rows, rows.x)
    np.testing.assert_array_equal(in_memory(spark, model, rows), model.predict(rows))


@pytest.mark.parametrize("codes", [[3, 7, 10, 25], [0, 1, 2, 3]])
def test_lightgbms_categories_go_to_no_other_column(spark, codes):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"i": random.choice(codes, 400), "j": random.integers(1, 5, 400)})
    own = rows.astype({"j": "category"})
    model = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1)
    model.fit(own, rows.i + 5 * rows.j, categorical_feature=["i"])
    with pytest.raises(ConformalError, match="which numeric features"):
        in_memory(spark, model, rows)
    found = in_memory(spark, model, rows, categories={"j": [1, 2, 3, 4]})
    np.testing.assert_array_equal(found, model.predict(own))


def test_a_spark_ml_model_gets_integers_as_it_was_calibrated_on(spark, tmp_path):
    rows = spark.range(60).selectExpr("id % 3 AS i", "double(id % 3) AS y")
    stages = [
        StringIndexer(inputCol="i", outputCol="code", handleInvalid="keep"),
        VectorAssembler(inputCols=["code"], outputCol="features"),
        DecisionTreeRegressor(labelCol="y"),
    ]
    Pipeline(stages=stages).fit(rows).save(str(tmp_path / "m"))
    calibration = calibrate(rows, spec(prediction={"model": tmp_path / "m"}))
    scored = calibration.transform(rows.withColumn("i", rows.y)).toPandas()
    assert list(scored.model_prediction) == list(scored.y)
