"""The export command, and `Predictor` as a service uses it."""

import json
import shutil
from datetime import date

import duckdb
import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from conformal_spark import ConformalError, Predictor, calibrate
from conformal_spark.export.sql import to_sql
from conformal_spark.export.sql_values import Dialect
from tests import engines
from tests.support import labelled, spec
from tests.toy_models import Speller

ROWS = labelled({"a": range(1, 20), "b": range(1, 4)})


@pytest.fixture
def export(cli, source, tmp_path):
    def calibrate_and_export(name, *arguments, rows=ROWS, **settings):
        settings = {"group_by": "g"} | settings
        inputs = {"calibration": source("cal", rows)}
        cli("calibrate", "--run-id", "v1", inputs=inputs, **settings).assert_exit(0)
        return cli("export", "--to", tmp_path / name, *arguments, **settings)

    return calibrate_and_export


@pytest.fixture(scope="module")
def predictor(spark, tmp_path_factory):
    rows = spark.createDataFrame(ROWS.assign(n=7))
    settings = spec(derive={"big": "upper(g)"}, group_by=["big", "n"])
    return engines.predictor_of(calibrate(rows, settings), tmp_path_factory.mktemp("export"))


def test_the_json_is_strict_and_readable(export, tmp_path):
    export("cal.json").assert_exit(0, "run v1")
    text = (tmp_path / "cal.json").read_text()
    json.loads(text, parse_constant=pytest.fail)
    assert '{"key": ["a"], "levels": [{"alpha": 0.1, "status": "ok", "both": 18.0}]}' in text
    predict = Predictor.load(tmp_path / "cal.json").predict
    assert predict({"g": "b", "pred": 0})["interval_upper"] == np.inf
    (tmp_path / "cal.json").write_text(text[:-30])
    with pytest.raises(ConformalError, match="Write it again"):
        Predictor.load(tmp_path / "cal.json")


def test_the_sql_serves_as_a_view(export, tmp_path):
    export("cal.sql", "--table", "main.orders", "--dialect", "duckdb").assert_exit(0)
    database = duckdb.connect()
    database.execute("CREATE TABLE orders AS SELECT 'a' AS g, 2 AS pred")
    database.execute("CREATE VIEW bounded AS " + (tmp_path / "cal.sql").read_text())
    [row] = database.execute("FROM bounded").fetchall()
    assert row[:5] == ("a", 2, pytest.approx(-16), pytest.approx(20), "ok")
    database.execute("ALTER TABLE orders ADD interval_upper double")
    with pytest.raises(duckdb.BinderException, match="interval_upper"):
        database.execute("CREATE VIEW again AS " + (tmp_path / "cal.sql").read_text())


@pytest.mark.parametrize("group", ["g", "is_a"])
def test_a_tables_collation_merges_no_groups(export, tmp_path, group):
    settings = {"derive": {"is_a": "g = 'a'"}, "group_by": group}
    rows = labelled({"a": range(1, 20), "A": range(11, 30)})
    export("cal.sql", "--table", "t", "--dialect", "duckdb", rows=rows, **settings).assert_exit(0)
    database = duckdb.connect()
    database.execute("CREATE TABLE t (g text COLLATE NOCASE, pred double)")
    database.execute("INSERT INTO t VALUES ('a', 0), ('A', 0)")
    found = database.execute((tmp_path / "cal.sql").read_text()).df()
    assert sorted(zip(found.g, found.interval_upper.round(), strict=True)) == [("A", 28), ("a", 18)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cal.txt"], "must end in .json"),
        (["cal.sql"], "needs --table"),
        (["cal.sql", "--table", "t; DROP TABLE t"], "is not a table's name"),
        (["cal.json", "--set", "alpha=0.2"], "contradicts"),
        (["cal.json", "--run-id", "v0"], "at or before"),
    ],
)
def test_what_export_refuses(export, tmp_path, arguments, message):
    export(*arguments).assert_refused(message)
    assert not (tmp_path / arguments[0]).exists()


def test_an_export_replaces_only_an_export(export, tmp_path):
    for _ in range(2):
        export("cal.json").assert_exit(0)
    (tmp_path / "cal.json").write_text('{"g": "a"}')
    export("cal.json").assert_refused("is no export")
    assert (tmp_path / "cal.json").read_text() == '{"g": "a"}'
    export("out/thresholds/cal.json").assert_refused("as a part of")


def test_too_many_thresholds_are_refused(export, monkeypatch):
    monkeypatch.setattr("conformal_spark.export.collecting.MAX_THRESHOLDS", 1)
    export("cal.json").assert_refused("2 thresholds", "up to 1")


@pytest.mark.parametrize(
    ("sql", "in_spark"),
    [
        ("dayofweek(day)", True),
        ("cast(x AS int)", True),
        ("g < 'b'", True),
        ("if(`g` = '東京', 'it''s', nvl(G, '')) -- a note", True),
        ("pmod(hash(g), 2)", True),
        ("hour(from_unixtime(id))", False),
    ],
)
def test_derive_that_would_mean_something_else_is_refused(spark, sql, in_spark):
    rows = engines.on_spark(spark, engines.drawn(0, 100, False))
    calibration = calibrate(rows, spec(derive={"d": sql}, group_by="d"))
    exported = engines.exported(calibration)
    for dialect in ("duckdb", "postgres", *["spark"] * (not in_spark)):
        with pytest.raises(ConformalError, match=r"derive\.d does not translate"):
            to_sql(exported, "t", Dialect(dialect))
    if in_spark:
        rows.createOrReplaceTempView("t")
        found = spark.sql(to_sql(exported, "t", Dialect("spark")))
        assert engines.of_spark(found) == engines.of_spark(calibration.transform(rows))


def test_arithmetic_on_decimals_is_refused(spark):
    rows = spark.createDataFrame(ROWS).selectExpr("*", "cast(y AS decimal(38, 10)) AS price")
    calibration = calibrate(rows, spec(derive={"d": "price * price >= 100"}, group_by="d"))
    with pytest.raises(ConformalError, match="may mean something else"):
        to_sql(engines.exported(calibration), "t", Dialect("duckdb"))


def test_a_later_entry_reads_a_derived_nan_as_null(spark):
    rows = engines.on_spark(spark, engines.drawn(0, 300, False))
    derive = {"root": "sqrt(pred)", "big": "coalesce(root > 0.5, false)"}
    calibration = calibrate(rows, spec(derive=derive, group_by="big"))
    rows.createOrReplaceTempView("t")
    found = spark.sql(to_sql(engines.exported(calibration), "t", Dialect("spark")))
    assert engines.of_spark(found) == engines.of_spark(calibration.transform(rows))


def test_models_run_as_in_the_job_and_are_checked_by_hash(export, spark, tmp_path):
    features = {
        "g": ["a", None],
        "n": [2**53 + 1, None],
        "flag": [True, None],
        "day": [date(2026, 3, 1), None],
        "x": [0.5, None],
    }
    table = pa.table({name: values * 10 for name, values in features.items()} | {"y": [0.0] * 20})
    joblib.dump(Speller(), tmp_path / "m.joblib")
    model = {"model": str(tmp_path / "m.joblib"), "features": list(features)}
    rows = table.to_pandas(types_mapper=pd.ArrowDtype)
    export("service/cal.json", rows=rows, prediction=model).assert_exit(0)
    export("cal.sql", "--table", "t", rows=rows, prediction=model).assert_refused("cannot run")
    in_job = spark.read.parquet(str(tmp_path / "cal.parquet"))
    scored = calibrate(in_job, spec(prediction=model, group_by="g")).transform(in_job).collect()
    expected = [(row.model_prediction, row.interval_upper) for row in scored]

    shutil.move(tmp_path / "m.joblib", tmp_path / "service")
    predict = Predictor.load(tmp_path / "service/cal.json").predict
    for found in (
        predict(table).to_pylist(),
        predict(table.to_pandas(integer_object_nulls=True)).to_dict("records"),
        predict(rows).to_dict("records"),
        map(predict, table.to_pylist()),
    ):
        assert [(row["model_prediction"], row["interval_upper"]) for row in found] == expected
    with pytest.raises(ConformalError, match="'n' has string values"):
        predict(rows.assign(n="7"))
    joblib.dump([], tmp_path / "other.joblib")
    with pytest.raises(ConformalError, match="not the one that was calibrated"):
        Predictor.load(tmp_path / "service/cal.json", {"prediction": tmp_path / "other.joblib"})


def test_a_pandas_frame_keeps_its_index_and_may_hold_integers_as_floats(predictor):
    rows = pd.DataFrame({"BIG": ["A", "A", "A\0"], "n": [7, None, 7], "pred": 1}, [5, 5, 2])
    for frame in (rows, rows[:2].astype({"BIG": "category"}), rows[:0]):
        found = predictor.predict(frame)
        assert list(found.index) == list(frame.index)
        assert list(found.interval_upper) == pytest.approx([19, np.inf, np.inf][: len(frame)])
    assert list(rows.columns) == ["BIG", "n", "pred"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"g": "a", "n": 7, "pred": 0}, r"no column 'big'.*`upper\(g\)`"),
        ({"big": "A", "n": "7", "pred": 0}, "'n' has str values here but bigint"),
        ({"big": "A", "n": 2.0**53, "pred": 0}, "'n' has float"),
        ({"big": 7, "n": 7, "pred": 0}, "'big' has int"),
        ({"big": "A", "n": 7, "pred": "0"}, "'pred' has str"),
        ({"big": "A", "n": 7, "pred": True}, "'pred' has bool"),
        ({"big": "A", "n": 7, "pred": 0, "interval_lower": 0}, "already has"),
    ],
)
def test_what_a_predictor_refuses(predictor, row, message):
    for given in (row, pd.DataFrame([row]), pa.Table.from_pylist([row])):
        with pytest.raises(ConformalError, match=message):
            predictor.predict(given)
