"""No row is dropped and no code is retyped. Errors give the place, never the values."""

import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from conformal_spark.selection import ranking
from tests.support import labelled, noisy, stored
from tests.toy_models import Speller

ROWS = labelled({"a": range(1, 20)})


@pytest.fixture
def score(cli, source, tmp_path):
    """Calibrate on ROWS and score an input. Gives the outcome, and the intervals if any."""

    def run(scoring, **settings):
        done = cli(
            "run", inputs={"calibration": source("cal", ROWS), "scoring": scoring}, **settings
        )
        return done, None if done.code else stored(tmp_path / "out", "intervals")

    return run


def orders(separator, notes):
    lines = (separator.join([str(n), "0", notes.get(n, "plain")]) for n in range(1, 1001))
    return "\n".join([separator.join(["id", "pred", "note"]), *lines, ""])


@pytest.mark.parametrize(
    ("name", "content", "where"),
    [
        ("a.csv", orders(",", {10: '"leave at door'}), None),
        ("a.csv", orders(",", {10: '"leave at door'}).replace("\n", "\r\n"), "note = 'plain'"),
        ("a.tsv", orders("\t", {10: '"big box', 900: 'pipe 5"'}), None),
        ("a.tsv", orders("\t", {10: '"big box', 11: 'pipe 5"'}), None),
    ],
    ids=["to the end", "filtered out", "far", "next row"],
)
def test_a_stray_quote_does_not_swallow_rows(score, text_file, name, content, where):
    scoring = text_file(name, content) | {"where": where}
    done, _ = score(scoring)
    done.assert_refused(f"{name}, line 11 opens a quote", 'quote: ""')
    assert "door" not in done.err and "box" not in done.err
    _, intervals = score(scoring | {"options": {"quote": ""}})
    assert len(intervals) == 1000 - bool(where)


def test_real_line_breaks_are_read(score, text_file):
    note = "1 Main St, flat 2,\nSpringfield, IL\n\nring twice"
    _, intervals = score(text_file("a.csv", orders(",", {10: f'"{note}"'})))
    assert (len(intervals), set(intervals.note)) == (1000, {"plain", note})


@pytest.mark.parametrize("types", [{}, {"g": "string"}])
@pytest.mark.parametrize("values", [("007", "7"), ("1.10", "1.1")])
def test_partition_folders_keep_their_spelling(cli, tmp_path, types, values):
    rows = labelled({values[0]: range(1, 20), values[1]: range(1, 10)})
    rows.to_parquet(tmp_path / "rows", partition_cols=["g"], index=False)
    folder = {"path": str(tmp_path / "rows"), "types": types}
    inputs = {"calibration": folder, "scoring": folder | {"where": f"g = '{values[1]}'"}}
    cli("run", inputs=inputs, group_by="g").assert_exit(0, "9 rows (9 ok)")
    thresholds = stored(tmp_path / "out", "thresholds").set_index("segment").threshold
    assert thresholds.to_dict() == dict(zip(values, (18, 9), strict=True))


def test_partition_folders_of_plain_numbers_stay_numbers(cli, source, tmp_path):
    labelled({"03": [0], "11": [0]}).to_parquet(tmp_path / "new", partition_cols=["g"])
    rows = labelled({3: range(1, 20), 11: range(1, 10)})
    inputs = {"calibration": source("cal", rows), "scoring": {"path": str(tmp_path / "new")}}
    cli("run", inputs=inputs, group_by="g").assert_exit(0, "2 rows (2 ok)")


CODES = "icd,version,price,pred\n250.10,1.10,9.50,0\n250.1,1.1,100,0\n401.9,1.10,20.50,0\n"


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("icd = '250.10'", [True, False]),
        ("icd IN ('250.1', 'V10')", [False, False]),
        ("right(icd, 2)", ["10", ".9"]),
        ("icd", ["250.10", "401.9"]),
        ("icd > 300", [False, True]),
        ("nvl(price, 0) > 20", [False, True]),
        ("price > '10'", [False, True]),
        ("greatest(price, pred + 11)", [11, 20.5]),
    ],
)
def test_codes_that_sql_reads_stay_as_typed(score, text_file, sql, expected):
    scoring = text_file("a.csv", CODES) | {"where": "version = '1.10'"}
    _, intervals = score(scoring, derive={"d": sql})
    assert (list(intervals.icd), list(intervals.d)) == (["250.10", "401.9"], expected)


def test_a_decimal_that_is_used_as_code_and_as_number_is_ambiguous(score, text_file):
    scoring = text_file("a.csv", CODES) | {"where": "version = '1.10' AND version > 1"}
    score(scoring)[0].assert_refused("'version'", "both as text and as numbers")


def test_a_filter_may_be_one_boolean_column(score, source):
    assert len(score(source("new", ROWS.eval("big = y > 9")) | {"where": "big"})[1]) == 10


def test_a_json_code_is_read_as_written(score, text_file):
    lines = text_file("a.jsonl", '{"pred": 0, "icd": 7}\n{"pred": 0, "icd": "007"}\n')
    assert list(score(lines)[1].icd) == ["7", "007"]


def test_a_column_of_a_later_file_is_kept(score, tmp_path):
    (tmp_path / "parts").mkdir()
    ROWS.to_parquet(tmp_path / "parts/1.parquet")
    ROWS.assign(note="late").to_parquet(tmp_path / "parts/2.parquet")
    assert score({"path": str(tmp_path / "parts")})[1].note.count() == len(ROWS)
    ROWS.assign(note=1.5).to_parquet(tmp_path / "parts/3.parquet")
    score({"path": str(tmp_path / "parts")})[0].assert_refused("different types")


def test_files_in_a_subfolder_are_not_passed_over(score, tmp_path):
    (tmp_path / "parts/more").mkdir(parents=True)
    for name in ("1.parquet", "more/2.parquet"):
        ROWS.to_parquet(tmp_path / "parts" / name)
    folder = {"path": str(tmp_path / "parts")}
    score(folder)[0].assert_refused("more/2.parquet", "recursiveFileLookup")
    assert len(score(folder | {"options": {"recursiveFileLookup": True}})[1]) == 2 * len(ROWS)


@pytest.mark.parametrize("calibrated_on", ["csv", "parquet"])
@pytest.mark.parametrize("use", ["group", "segment", "feature"])
def test_a_daily_column_may_be_whole_fractional_or_empty(
    cli, source, text_file, tmp_path, calibrated_on, use
):
    rows = pd.DataFrame({"age": [60, 70, None] * 20, "pred": 0, "y": range(60)}).convert_dtypes()
    fit_on = (
        source("cal", rows)
        if calibrated_on == "parquet"
        else text_file("cal.csv", rows.to_csv(index=False))
    )
    joblib.dump(Speller(), tmp_path / "m.joblib")
    settings = {
        "group": {"derive": {"old": "age > 70 OR age = 70"}, "group_by": "old"},
        "segment": {"derive": {"old": "age >= 70", "months": "age * 12 + age"}, "segments": "old"},
        "feature": {"prediction": {"model": str(tmp_path / "m.joblib"), "features": "age"}},
    }[use]
    cli("calibrate", "--run-id", "0", inputs={"calibration": fit_on}, **settings).assert_exit(0)
    for day, age in enumerate(["70", "70.5", ""], start=1):
        inputs = {"scoring": text_file("day.csv", f"pred,age\n0,{age}\n")}
        cli("score", "--run-id", day, inputs=inputs, **settings).assert_exit(0, "(1 ok)")
    days = stored(tmp_path / "out", "intervals").sort_values("conformal_run")
    np.testing.assert_array_equal(days.age.astype(float), [70, 70.5, np.nan])
    if use == "feature":
        assert list(days.model_prediction) == [sum(b"70"), sum(b"70.5"), sum(b"nan")]
    else:
        assert list(days.old[:2]) == [True, True]


@pytest.mark.parametrize(
    ("kind", "nothing", "value"),
    [("json", None, 5), ("parquet", None, 1.5), ("parquet", np.nan, "a")],
)
def test_a_carried_column_may_start_empty(
    cli, spark, source, text_file, tmp_path, kind, nothing, value
):
    cli("calibrate", "--run-id", "0", inputs={"calibration": source("cal", ROWS)})
    for day, note in enumerate([nothing, value, nothing], start=1):
        rows = pd.DataFrame({"pred": [0.5], "note": [note]})
        as_json = text_file("day.json", rows.to_json(orient="records", lines=True))
        inputs = {"scoring": as_json if kind == "json" else source("day", rows)}
        cli("score", "--run-id", day, inputs=inputs).assert_exit(0)
    days = spark.read.option("mergeSchema", True).parquet(str(tmp_path / "out/intervals"))
    assert [row.note for row in days.orderBy("conformal_run").collect()] == [None, value, None]


def test_long_ids_in_csv_labels_match(cli, source, text_file):
    day = pd.DataFrame({"id": 9 * 10**18 + np.arange(3), "pred": 0.0, "y": [1, 2, 99]})
    labels = text_file("labels.csv", day.to_csv(index=False)) | {"key": "id"}
    inputs = {"calibration": source("cal", ROWS), "scoring": source("day", day), "labels": labels}
    cli("run", inputs=inputs).assert_exit(0, "3 rows; 0 more have no label", "Coverage 66.7%")


@pytest.mark.parametrize(("note", "encoding"), [("K\ufffdln", None), ("5 €", "windows-1252")])
def test_encodings(score, text_file, note, encoding):
    scoring = text_file("a.csv", f"pred,note\n0,{note}\n".encode(encoding or "utf-8"))
    options = {"options": {"encoding": encoding}} if encoding else {}
    assert list(score(scoring | options)[1].note) == [note]


def test_nanosecond_timestamps_get_remedies_that_work(score, source, setting, tmp_path):
    rows = ROWS.assign(at=pd.Timestamp("2026-03-01 00:00:00.000000001"))
    score(source("new", rows))[0].assert_refused("nanoseconds", "coerce_timestamps", "nanosAsLong")
    rows.to_parquet(
        tmp_path / "us.parquet", coerce_timestamps="us", allow_truncated_timestamps=True
    )
    score({"path": str(tmp_path / "us.parquet")}, keep=["g"])[0].assert_exit(0)
    setting("spark.sql.legacy.parquet.nanosAsLong", "true")
    score(source("new", rows))[0].assert_exit(0)


@pytest.mark.parametrize(
    ("name", "content", "settings", "message"),
    [
        ("a.csv", "pred,name\n0,Al\n\n0,Smith,555\n", {}, "a.csv, line 4: every row needs"),
        ("a.csv", 'pred,name\n0,"A\nl"\nSmith,x\n', {}, "a.csv, line 4: column 'pred'"),
        ("a.csv", "0,Smith\n0,Al\n", {}, "no column 'pred' in line 1"),
        (
            "a.json",
            '{"pred": 0}\n{"pred": 0, "name": "Smith\n',
            {},
            "a.json, line 2: it is not JSON",
        ),
        ("a.json", '{"pred": 0}\n{"pred": "Smith"}\n', {"types": {"pred": "double"}}, "line 2: "),
    ],
)
def test_errors_give_the_line_and_no_value(score, text_file, name, content, settings, message):
    done, _ = score(text_file(name, content) | settings)
    done.assert_refused(message)
    assert "Smith" not in done.err


def test_a_models_error_quotes_no_value(score, source, cli, tmp_path):
    model = make_pipeline(OneHotEncoder(), LinearRegression()).fit(ROWS[["g"]], ROWS.y)
    joblib.dump(model, tmp_path / "m.joblib")
    new = source("new", ROWS.assign(g="Smith"))
    done, _ = score(new, prediction={"model": str(tmp_path / "m.joblib")})
    done.assert_refused("unknown categories")
    assert "Smith" not in done.err


@pytest.mark.parametrize("path", ["/no/a.parquet?sv=1&sig=hunter2", "/no/password=hunter2/a.csv"])
def test_errors_show_no_secret(score, path):
    done, _ = score({"path": path})
    done.assert_refused("Cannot read /no/")
    assert "hunter2" not in done.err


def test_runs_hold_no_secret(score, source, tmp_path):
    score(source("new", ROWS) | {"options": {"fs.azure.sas.token": "hunter2"}})[0].assert_exit(0)
    assert "hunter2" not in stored(tmp_path / "out", "runs").to_csv()


def test_errors_show_no_raw_escape(cli, source):
    inputs = {"calibration": source("cal", labelled({"\x1b[2J": [1]}))}
    done = cli("calibrate", inputs=inputs, group_by="g", small_groups="fail")
    done.assert_refused("\\x1b[2J")
    assert "\x1b" not in done.err


def test_a_failing_expression_is_named_and_our_own_is_a_crash(cli, source, setting, monkeypatch):
    setting("spark.sql.ansi.enabled", "true")
    fit_on = source("cal", noisy(30, 0).assign(name="Smith"))
    derive = {"fine": "id + 1", "huge": f"id * {2**62} > 0", "also": "id > 1"}
    done = cli("calibrate", inputs={"calibration": fit_on}, derive=derive, group_by="huge")
    done.assert_refused("derive.huge fails on a row of inputs.calibration")
    done = cli("calibrate", inputs={"calibration": fit_on | {"where": "int(name) > 0"}})
    done.assert_refused("inputs.calibration: `where` fails", "CAST_INVALID_INPUT")
    assert "Smith" not in done.err

    rank = ranking._rank
    monkeypatch.setattr(ranking, "_rank", lambda rule: rank(rule) * 2**62)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    with pytest.raises(Exception, match=r"(?i)overflow"):
        cli("calibrate", inputs={"calibration": fit_on}, derive={"fine": "id + 1"})
