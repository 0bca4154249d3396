"""Another writer spells the same rows otherwise. They mean the same, or are refused."""

import joblib
import numpy as np
import pandas as pd
import pytest

from conformal_spark import ConformalError, calibrate
from tests.support import ends, labelled, noisy, spec, stored
from tests.toy_models import Speller

ROWS = labelled({"a": range(1, 20)})


@pytest.fixture
def run(cli, source):
    def calibrate_and_score(rows, scoring, **settings):
        inputs = {"calibration": source("cal", rows), "scoring": scoring}
        return cli("run", "--run-id", "1", inputs=inputs, **settings)

    return calibrate_and_score


@pytest.fixture
def speller(tmp_path):
    joblib.dump(Speller(), tmp_path / "m.joblib")
    return {"model": str(tmp_path / "m.joblib"), "features": "g"}


@pytest.mark.parametrize("sql", ["x > 5", "nvl(x, 0) > 5", "isnan(x)"])
@pytest.mark.parametrize("gaps", [("NULL", "'nan'"), ("'nan'", "NULL")])
def test_nan_and_null_are_the_same_gap_to_derive(spark, sql, gaps):
    def rows(gap):
        x = f"if(id < 20, double({gap}), 9D) AS x"
        return spark.range(40).selectExpr(x, "if(id < 20, 100, 1) AS y", "0 AS pred")

    calibration = calibrate(rows(gaps[0]), spec(derive={"d": sql}, group_by="d"))
    scored = calibration.transform(rows(gaps[1])).collect()
    assert all(ends(row) == (-row.y, row.y, "ok") for row in scored)
    assert repr(scored[0].x) == {"NULL": "None", "'nan'": "nan"}[gaps[1]]


def test_one_entrys_test_for_nan_does_not_change_another(spark):
    rows = spark.range(2).selectExpr("double(nullif(id, 0)) x", "id y", "0 pred")
    derive = {"before": "x IS NULL", "nan": "isnan(x)", "after": "x IS NULL"}
    scored = calibrate(rows, spec(derive=derive)).transform(rows).select(*derive)
    assert list(map(tuple, scored.collect())) == [(True,) * 3, (False,) * 3]


def test_nan_in_csv_passes_no_filter(run, text_file):
    scoring = text_file("a.csv", "pred,x\n0,NaN\n0,7.5\n") | {"where": "x > 5"}
    run(ROWS, scoring).assert_exit(0, "1 rows")


def test_single_precision_keeps_its_side_of_a_cut_point(spark):
    rows = spark.range(40).selectExpr("if(id < 20, 0.1D, 0.2D) x", "x * 10 y", "0 pred")
    calibration = calibrate(rows, spec(derive={"d": "x > 0.1"}, group_by="d"))
    scored = calibration.transform(rows.withColumn("x", rows.x.cast("float"))).collect()
    assert all(ends(row)[1] == row.y for row in scored)


def test_a_decimal_that_outgrows_its_type_is_named(spark):
    rows = spark.range(20).selectExpr("1.5 x", "id y", "0 pred")
    calibration = calibrate(rows, spec(derive={"d": "x > 1"}, group_by="d"))
    with pytest.raises(ConformalError, match=r"does not fit decimal\(2,1\)"):
        calibration.evaluate(rows.selectExpr("1.55 x", "y", "pred"))


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", "id,g\n1,7.0\n2,\n"), ("a.json", '{"g": 7.0}\n{"g": null}\n')],
)
def test_codes_that_passed_through_floats_are_refused(run, text_file, speller, name, content):
    rows, scoring = ROWS.assign(g="7"), text_file(name, content)
    run(rows, scoring, prediction=speller).assert_refused("'g' ends in .0")
    run(rows, scoring | {"types": {"g": "string"}}, prediction=speller).assert_exit(0)
    run(rows, text_file("b.csv", "id,g\n1,7.0\n2,7.5\n3,\n"), prediction=speller).assert_exit(0)


def test_an_empty_cell_is_ambiguous_if_the_calibration_has_empty_text(run, text_file, tmp_path):
    rows = labelled({"": range(1, 20), None: range(1, 10)})
    scoring = text_file("a.csv", 'pred,g\n0,""\n1,NA\n')
    run(rows, scoring, group_by="g").assert_refused("'g' has empty cells", "nullValue: NA")
    marked = {"options": {"nullValue": "NA"}}
    run(rows, text_file("b.csv", "pred,g\n0,\n") | marked, group_by="g").assert_refused("empty")
    run(rows, scoring | marked, group_by="g").assert_exit(0)
    assert list(stored(tmp_path / "out", "intervals").interval_upper) == pytest.approx([18, 10])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "pred,at\n0,2026-03-01 09:00:00+05:00\n", "without an offset"),
        ("a.json", '{"pred": 0, "at": 1772355600000}\n', "date_format='iso'"),
    ],
)
def test_local_times_are_read_only_as_such(run, text_file, name, content, message):
    rows = ROWS.assign(at=pd.Timestamp("2026-03-01 09:00")).astype({"at": "datetime64[us]"})
    night = {"derive": {"night": "hour(`at`) < 8"}, "group_by": "night"}
    run(rows, text_file(name, content), **night).assert_refused("'at'", message)
    as_iso = rows.to_json(orient="records", lines=True, date_format="iso")
    run(rows, text_file("b.json", as_iso), **night).assert_exit(0, "(19 ok)")


def test_serial_numbers_are_no_dates(run, text_file):
    scoring = text_file("a.csv", "pred,day\n0,46027\n")
    run(ROWS, scoring, derive={"m": "month(day)"}).assert_refused("line 2", "needs dates")
    compact = text_file("b.csv", "pred,day\n0,20260301\n")
    run(ROWS, compact, derive={"m": "month(to_date(day, 'yyyyMMdd'))"}).assert_exit(0)


def test_escaped_partition_names_are_utf_8(run, tmp_path):
    rows = labelled({"Zürich": range(1, 20), "東京": range(1, 10), "50%": range(1, 10)})
    rows.to_parquet(tmp_path / "new", partition_cols=["g"], index=False)
    scoring = {"path": str(tmp_path / "new"), "where": "g != '東京'"}
    run(rows, scoring, group_by="g").assert_exit(0, "28 rows (28 ok)")


def test_padded_partitions_stay_numbers_in_a_new_calibration(cli, source, tmp_path):
    labelled({"03": range(1, 20)}).to_parquet(tmp_path / "days", partition_cols=["g"], index=False)
    days = {"path": str(tmp_path / "days")}
    for fit_on in (source("cal", labelled({3: range(1, 20)})), days):
        inputs = {"calibration": fit_on, "scoring": days}
        cli("run", inputs=inputs, group_by="g").assert_exit(0, "(19 ok)")


@pytest.mark.parametrize(
    ("content", "options", "place"),
    [
        ('{"pred": 0}\n{"pred": 1}{"pred": 2}\n', {}, "line 2"),
        ('{"pred": 0}, {"pred": 1}\n', {}, "line 1"),
        ('{"pred": 0}\n{"Pred": 1}\n', {}, "both 'Pred' and 'pred'"),
        ('{"pred": 0}\n{"pred": 1}\n', {"multiLine": True}, "one array"),
    ],
)
def test_no_json_record_is_dropped(run, text_file, content, options, place):
    run(ROWS, text_file("a.json", content) | {"options": options}).assert_refused(place)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('\ufeff{"pred": 0, "x": NaN}\r\n\r\n{"pred": 1}', {}),
        ('[{"pred": 0}, {"pred": 1}]', {}),
        ('\ufeff[\n{"pred": 0},\n{"pred": 1}\n]\n', {"multiLine": True}),
    ],
)
def test_whole_json_is_read(run, text_file, content, options):
    run(ROWS, text_file("a.json", content) | {"options": options}).assert_exit(0, "(2 ok)")


def test_a_repeated_header_is_reported_at_its_own_line(run, text_file):
    run(ROWS, text_file("a.csv", "pred,g\n0,a\npred,g\n0,b\n")).assert_refused("line 3: column")


def test_a_feature_without_values_is_named(cli, source, tmp_path):
    inputs = {"training": source("rows", noisy(100, 0).assign(z=np.nan))}
    model = {"model": str(tmp_path / "m.joblib"), "features": ["x", "z"]}
    cli("train", inputs=inputs, prediction=model).assert_refused("has a value for z")
