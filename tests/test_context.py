"""Later rows mean what the calibration's rows meant, or are refused."""

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from conformal_spark import ConformalError, calibrate
from tests.support import ends, labelled, noisy, spec, stored
from tests.toy_models import Centrer, Speller

ZONE = "spark.sql.session.timeZone"


def saved(tmp_path, model, features=()):
    joblib.dump(model, tmp_path / "m.joblib")
    return {"model": str(tmp_path / "m.joblib"), "features": list(features)}


def test_a_feature_of_another_type_is_refused(cli, source, tmp_path):
    rows = pd.DataFrame({"zip": [7, 8] * 10, "y": [0.0, 100.0] * 10})
    fitted = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LinearRegression())
    model = saved(tmp_path, fitted.fit(rows[["zip"]], rows.y))
    cli("calibrate", inputs={"calibration": source("cal", rows)}, prediction=model)
    as_text = {"scoring": source("new", rows.astype({"zip": str}))}
    cli("score", inputs=as_text, prediction=model).assert_refused("'zip' is string here but bigint")


def test_derive_sees_the_types_that_it_was_calibrated_on(spark):
    rows = spark.range(400).selectExpr("int(id % 20) AS store", "0 AS pred")
    rows = rows.selectExpr("*", "pmod(hash(store), 2) * 100 + 1 AS y")
    calibration = calibrate(rows, spec(derive={"half": "pmod(hash(store), 2)"}, group_by="half"))
    for kind in ("bigint", "double"):
        scored = calibration.transform(rows.withColumn("store", rows.store.cast(kind)))
        assert dict(scored.dtypes)["store"] == kind
        assert all(ends(row)[1] == row.y for row in scored.collect())
    with pytest.raises(ConformalError, match="'store' is string here but int"):
        calibration.transform(rows.withColumn("store", rows.store.cast("string")))


@pytest.mark.parametrize("sql", ["hour(ts) < 8", "hour(from_unixtime(id * 3600)) < 8"])
def test_another_time_zone_is_refused_where_it_matters(cli, spark, setting, tmp_path, sql):
    rows = spark.range(240).selectExpr("id", "timestamp_seconds(id * 3600) ts", "id y", "0 pred")
    rows.write.parquet(str(tmp_path / "rows"))
    inputs = {name: {"path": str(tmp_path / "rows")} for name in ("calibration", "scoring")}
    night = {"derive": {"night": sql}, "group_by": "night", "inputs": inputs}
    early = night | {"derive": {"night": "id < 80"}}
    setting(ZONE, "UTC")
    cli("calibrate", "--run-id", "1", **night)
    cli("calibrate", "--run-id", "2", **early)
    setting(ZONE, "+00:00")
    cli("score", "--run-id", "1", **night).assert_exit(0)
    setting(ZONE, "America/Los_Angeles")
    cli("score", "--run-id", "1", **night).assert_refused(f"{ZONE}: UTC")
    cli("score", "--run-id", "2", **early).assert_exit(0)
    cli("score", "--run-id", "1", spark={ZONE: "UTC"}, **night).assert_exit(0)
    assert spark.conf.get(ZONE) == "America/Los_Angeles"


def test_a_null_does_not_change_the_other_rows_of_its_batch(spark, tmp_path):
    rows = spark.range(0, 30, 1, 1).selectExpr(f"id + {2**53} AS n", "0 AS y")
    calibration = calibrate(rows, spec(prediction=saved(tmp_path, Speller(), ["n"])))
    scored = calibration.transform(rows.selectExpr(f"nullif(n, {2**53}) AS n")).collect()
    assert {row.n: row.model_prediction for row in scored} == {
        None: sum(b"nan"),
        **{n: sum(str(n).encode()) for n in range(2**53 + 1, 2**53 + 30)},
    }


def test_a_null_in_an_array_does_not_change_the_other_rows(spark, tmp_path):
    rows = spark.range(0, 9, 1, 1).selectExpr("array(nullif(id, 0)) AS a", "0 AS y")
    calibration = calibrate(rows, spec(prediction=saved(tmp_path, Speller(), "a")))
    found = [row.model_prediction for row in calibration.transform(rows).collect()]
    assert found == [sum(f"[{n or 'nan'}]".encode()) for n in range(9)]


def test_a_model_that_looks_at_its_batch_is_refused(spark, tmp_path):
    with pytest.raises(ConformalError, match="something else for a row alone"):
        calibrate(
            spark.createDataFrame(noisy(50, 0)), spec(prediction=saved(tmp_path, Centrer(), "x"))
        )


def test_a_boosters_features_are_matched_by_name(cli, source, tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    cells = pd.DataFrame({"a": [0, 0, 1, 1] * 50, "b": [0, 1] * 100})
    data = lightgbm.Dataset(cells, 100 * cells.a + cells.b)
    booster = lightgbm.train({"learning_rate": 1, "verbose": -1}, data, 5)
    rows = pd.DataFrame({"a": 1, "b": 0, "y": 100.0 + np.arange(1, 20)})
    inputs = {"calibration": source("cal", rows), "scoring": source("new", rows[:1])}
    for step in ("calibrate", "score"):
        cli(step, inputs=inputs, prediction=saved(tmp_path, booster, "ba")).assert_exit(0)
    [row] = stored(tmp_path / "out", "intervals").itertuples()
    assert (row.interval_lower, row.interval_upper) == pytest.approx((82, 118), abs=1e-4)


def test_another_order_of_features_is_refused_for_a_model_without_names(cli, source, tmp_path):
    rows = noisy(50, 0)
    model = saved(tmp_path, LinearRegression().fit(rows[["x", "id"]].to_numpy(), rows.y))
    job = {"inputs": dict.fromkeys(["calibration", "scoring"], source("rows", rows))}
    cli("calibrate", prediction=model, features=["x", "id"], **job).assert_exit(0)
    cli("score", prediction=model, features=["id", "x"], **job).assert_refused("on x, id, not on")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("hash(* EXCEPT (g))", "depends on the label|Syntax error"),
        ("to_json(struct(*))", "depends on the label"),
        ("pred > (SELECT avg(id) FROM range(9))", "depends on other rows"),
        ("pred IN (SELECT id FROM range(9))", "depends on other rows"),
        ("rand() < 0.5", "cannot be repeated"),
        ("monotonically_increasing_id() % 2", "cannot be repeated"),
        ("datediff(current_date, DATE '2020-01-01') > pred", "cannot be repeated"),
    ],
)
def test_derive_is_a_repeatable_function_of_its_own_row(spark, sql, message):
    with pytest.raises(ConformalError, match=message):
        calibrate(spark.createDataFrame(labelled({"a": [1]})), spec(derive={"d": sql}))


FRACTIONS = [f"x{index}" for index in range(7)]
FEATURES = ["whole", "flag", *FRACTIONS]
SCHEMA = "id long, whole long, flag boolean, " + ", ".join(f"{n} double" for n in [*FRACTIONS, "y"])


def drawn(rows, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 8)), columns=[*FRACTIONS, "y"])
    table.insert(0, "flag", random.random(rows) < 0.5)
    table.insert(0, "whole", random.integers(0, 9, rows))
    return table.reset_index(names="id")


@pytest.fixture(scope="module", params=["text", "linear", "refuses gaps", "trees"])
def scorer(request, spark, tmp_path_factory):
    """Gives each row's prediction and interval, as text that shows every bit."""
    training = drawn(200, 0)
    model = {
        "text": Speller(),
        "linear": make_pipeline(SimpleImputer(), LinearRegression()),
        "refuses gaps": LinearRegression(),
        "trees": HistGradientBoostingRegressor(max_iter=5),
    }[request.param]
    if hasattr(model, "fit"):
        model.fit(training[FEATURES], training.y)
    reference = saved(tmp_path_factory.mktemp("model"), model, FEATURES)
    calibration = calibrate(spark.createDataFrame(training), spec(prediction=reference))

    def score(rows, partitions):
        frame = spark.createDataFrame(rows, SCHEMA).repartition(partitions, "id")
        scored = calibration.transform(frame).collect()
        return {row.id: repr(row[-5:]) for row in scored}

    return score


@settings(
    max_examples=5,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    order=st.permutations(range(40)),
    gaps=st.lists(st.tuples(st.integers(0, 39), st.integers(1, 4)), min_size=1, max_size=30),
    partitions=st.integers(1, 3),
    batch=st.sampled_from([2, 3, 7, 17, 10_000]),
)
def test_a_row_gets_the_same_bits_in_any_company(scorer, setting, order, gaps, partitions, batch):
    whole = [list(row) for row in drawn(40, 1).astype(object).to_numpy()]
    holed = [[100 + row[0], *row[1:]] for row in whole]
    for row, column in gaps:
        holed[row][column] = None
    setting("spark.sql.execution.arrow.maxRecordsPerBatch", 10_000)
    expected = scorer(whole, 1)
    setting("spark.sql.execution.arrow.maxRecordsPerBatch", 1)
    expected |= scorer(holed, 1)
    setting("spark.sql.execution.arrow.maxRecordsPerBatch", batch)
    assert scorer([rows[at] for at in order for rows in (whole, holed)], partitions) == expected
