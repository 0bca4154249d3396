"""Training, calibration and evaluation may share files or a table, but no rows."""

import os

import pandas as pd
import pytest

from tests.support import noisy

ROWS = noisy(600, 0).eval("day = id % 6")
# Most of these rows have a twin on another day.
COARSE = ROWS.drop(columns=["id", "x"]).round(1)


def test_training_rows_may_not_be_calibrated_on(cli, source, tmp_path):
    whole = source("all", ROWS)
    inputs = {"training": whole, "calibration": whole | {"where": "day = 1"}}
    cli("calibrate", inputs=inputs).assert_refused("training and calibration inputs share 100 row")
    model = {"prediction": {"model": str(tmp_path / "m.joblib")}, "features": "x"}
    cli("train", inputs=inputs, **model).assert_refused("share 100 row")
    cli("calibrate", inputs=inputs | {"training": {"path": "/gone"}}).assert_exit(0)


@pytest.mark.parametrize("spelling", ["uri", "relative", "link", "glob", "folder"])
def test_one_file_is_known_however_it_is_spelled(cli, spark, tmp_path, spelling):
    file = tmp_path / "my data/all.parquet"
    file.parent.mkdir()
    ROWS.to_parquet(file)
    (tmp_path / "link.parquet").symlink_to(file)
    other = {
        "uri": f"file://{file}",
        "relative": os.path.relpath(file, spark._jvm.System.getProperty("user.dir")),
        "link": tmp_path / "link.parquet",
        "glob": file.with_name("a*"),
        "folder": file.parent,
    }[spelling]
    inputs = {
        "calibration": {"path": str(file)},
        "evaluation": {"path": str(other), "where": "id < 7"},
    }
    for command in ("run", "compare"):
        cli(command, inputs=inputs).assert_refused("share 7 row")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("day < 3", "day >= 3"),
        ("rand(1) < 0.5", "rand(1) >= 0.5"),
        ("y > 99 OR day = 1", "day = 2"),
    ],
)
def test_filters_that_part_the_rows_are_accepted(cli, source, first, second):
    whole = source("all", COARSE)
    inputs = {"calibration": whole | {"where": first}, "evaluation": whole | {"where": second}}
    cli("run", inputs=inputs, gate={"fail_on": "never"}).assert_exit(0)


def test_a_folder_and_one_of_its_partitions(cli, tmp_path):
    COARSE.to_parquet(tmp_path / "days", partition_cols=["day"], index=False)

    def run(day):
        inputs = {
            "calibration": {"path": str(tmp_path / "days"), "where": "day < 4"},
            "evaluation": {"path": str(tmp_path / f"days/day={day}")},
        }
        return cli("run", inputs=inputs, gate={"fail_on": "never"})

    run(3).assert_refused("share 100 row")
    run(4).assert_exit(0)


def test_a_table_its_views_and_its_path(cli, spark, tmp_path):
    spark.createDataFrame(COARSE).write.saveAsTable("visits", path=str(tmp_path / "visits"))
    for name, days in (("early", "day < 3"), ("late", "day >= 3"), ("most", "day >= 1")):
        spark.sql(f"CREATE TEMP VIEW {name} AS SELECT g, y, pred FROM visits WHERE {days}")
    for fitted, judged, code in [
        ({"table": "visits"}, {"table": "spark_catalog.DEFAULT.`visits`", "where": "day = 1"}, 2),
        ({"table": "visits"}, {"path": str(tmp_path / "visits"), "where": "day = 1"}, 2),
        ({"table": "early"}, {"table": "most"}, 2),
        ({"table": "early"}, {"table": "late"}, 0),
        ({"table": "early"}, {"table": "visits", "where": "day = 4"}, 0),
    ]:
        done = cli("run", inputs={"calibration": fitted, "evaluation": judged})
        assert (done.code, " share " in done.err) == (code, bool(code)), (judged, done)


@pytest.mark.parametrize("shared", [["scoring", "labels"], ["scoring"], ["labels"]])
def test_late_labels_may_not_judge_calibration_rows(cli, source, tmp_path, shared):
    inputs = {name: source(name, ROWS) for name in ("calibration", "scoring", "labels")}
    inputs |= dict.fromkeys(shared, inputs["calibration"])
    inputs["labels"] = inputs["labels"] | {"key": "id"}
    cli("run", inputs=inputs).assert_refused("share 600 row")
    assert not (tmp_path / "out").exists()
    late = {"labels": inputs.pop("labels")}
    cli("run", "--run-id", "1", inputs=inputs).assert_exit(0)
    cli("evaluate", "--run-id", "1", inputs=late).assert_refused("share 600 row")


def test_calibration_rows_may_be_scored_if_they_are_not_judged(cli, source):
    whole = source("all", ROWS)
    inputs = {"calibration": whole | {"where": "day < 3"}, "scoring": whole}
    inputs["labels"] = whole | {"where": "day >= 3", "key": "id"}
    cli("run", inputs=inputs).assert_exit(0, "300 rows; 300 more have no label")


def test_the_stored_filter_counts_with_its_own_run_id(cli, source):
    whole = source("all", ROWS)
    cli("calibrate", "--run-id", "3", inputs={"calibration": whole | {"where": "day < :run_id"}})
    daily = {"evaluation": whole | {"where": "day = :run_id"}}
    cli("evaluate", "--run-id", "4", inputs=daily, gate={"fail_on": "never"}).assert_exit(0)
    cli("evaluate", "--run-id", "2", "--calibration", "3", inputs=daily).assert_refused("share 100")


def test_rows_that_were_added_since_are_told_apart_or_inconclusive(cli, source):
    later = noisy(2000, 1).assign(day=9)
    for digits, outcome in ((9, "passed"), (0, "inconclusive")):
        cli("calibrate", inputs={"calibration": source("all", ROWS.round(digits))})
        grown = source("all", pd.concat([ROWS, later]).round(digits))
        done = cli("evaluate", inputs={"evaluation": grown | {"where": "day = 9"}})
        done.assert_exit(0, f") {outcome}: ")
        done = cli("evaluate", inputs={"evaluation": grown | {"where": "day > 4"}})
        done.assert_refused("share")


def test_a_rewritten_source_is_judged_by_the_rows_that_were_calibrated(cli, source):
    rows = noisy(6000, 0)

    def split(table, sql):
        whole = source("all", table.assign(held=table.eval(sql)))
        return {"calibration": whole | {"where": "held"}, "evaluation": whole | {"where": "!held"}}

    cli("calibrate", inputs=split(rows, "id % 2 == 0")).assert_exit(0)
    cli("evaluate", inputs=split(rows, "id % 3 > 0")).assert_refused("share rows")
    cli("calibrate", inputs={"calibration": source("all", rows)}).assert_exit(0)
    replaced = {"evaluation": source("all", noisy(6000, 1))}
    cli("evaluate", inputs=replaced).assert_exit(0, ") passed")
    few = {"evaluation": source("all", noisy(60, 1))}
    cli("evaluate", inputs=few).assert_exit(0, "may or may not")


def test_a_replaced_csv_file_is_known_by_its_rows(cli, text_file):
    def saved(rows):
        return text_file("latest.csv", rows.to_csv(index=False))

    cli("calibrate", inputs={"calibration": saved(ROWS)}).assert_exit(0)
    cli("evaluate", inputs={"evaluation": saved(ROWS[100:])}).assert_refused("share 500")
    cli("evaluate", inputs={"evaluation": saved(noisy(600, 1))}).assert_exit(0, ") passed")


@pytest.mark.parametrize(
    ("edit", "code"),
    [({"pred": 2}, 2), ({"y": 2}, 0)],
)
def test_a_rounded_column_does_not_make_rows_new(cli, source, edit, code):
    cli("calibrate", inputs={"calibration": source("all", ROWS)})
    done = cli("evaluate", inputs={"evaluation": source("all", ROWS.round(edit))})
    assert (done.code, "may or may not" in done.out) == (code, not code)


@pytest.mark.parametrize("is_gone", [False, True])
def test_late_labels_know_calibration_rows_that_have_expired(cli, source, is_gone):
    whole = source("all", ROWS)
    inputs = {"calibration": whole, "scoring": whole | {"where": "day = 5"}}
    cli("run", "--run-id", "1", inputs=inputs, keep=["id"]).assert_exit(0)
    source("all", noisy(600, 1).assign(day=6))
    if is_gone:
        os.remove(whole["path"])
    late = {"labels": source("labels", ROWS) | {"key": "id"}}
    cli("evaluate", "--run-id", "1", inputs=late).assert_refused("share rows")


def test_expired_and_corrected_rows_raise_no_doubt(cli, source):
    rows = noisy(60_000, 0).eval("day = id % 60")
    cli("calibrate", inputs={"calibration": source("all", rows) | {"where": "day < 59"}})
    rows.loc[:999, "y"] += 1
    later = source("all", rows.query("day > 20")) | {"where": "day = 59"}
    cli("evaluate", inputs={"evaluation": later}).assert_exit(0, ") passed")


def test_doubtful_rows_do_not_erase_a_failed_audit(cli, source):
    rows = ROWS.round()
    cli("calibrate", "--run-id", "1", inputs={"calibration": source("all", rows)})
    missed = {"evaluation": source("test", rows[:200].assign(y=99))}
    cli("evaluate", "--run-id", "1", inputs=missed).assert_exit(3)
    replaced = {"evaluation": source("all", noisy(500, 1).round())}
    cli("evaluate", "--run-id", "1", inputs=replaced).assert_exit(3, "earlier audit of 200 rows")


def test_a_moved_link_does_not_hide_the_calibration_rows(cli, source, tmp_path):
    link, old = tmp_path / "latest.parquet", source("old", ROWS)
    link.symlink_to(old["path"])
    cli("calibrate", inputs={"calibration": {"path": str(link)}})
    link.unlink()
    link.symlink_to(source("new", noisy(600, 1))["path"])
    cli("evaluate", inputs={"evaluation": old}).assert_refused("share 600 row")
    cli("evaluate", inputs={"evaluation": {"path": str(link)}}).assert_exit(0, ") passed")


@pytest.mark.parametrize("ending", ["joblib", "skops"])
def test_a_trained_model_knows_its_rows(cli, source, tmp_path, ending):
    whole = source("all", ROWS)
    model = {"model": str(tmp_path / f"m.{ending}"), "features": "x"}
    inputs = {
        "training": whole | {"where": "day < :run_id"},
        "calibration": whole | {"where": "day = :run_id"},
    }
    cli("train", "--run-id", "4", inputs=inputs, prediction=model).assert_exit(0)
    if ending == "skops":
        model["trusted"] = pytest.importorskip("skops.io").get_untrusted_types(file=model["model"])
    cli("calibrate", "--run-id", "2", inputs=inputs, prediction=model).assert_refused("share 100")
    scored = {"calibration": inputs["calibration"], "scoring": whole | {"where": "day = 1"}}
    cli("run", "--run-id", "5", inputs=scored, prediction=model).assert_exit(0)
    late = {"labels": source("labels", ROWS) | {"key": "id"}}
    cli("evaluate", "--run-id", "5", inputs=late, prediction=model).assert_refused("share 100")


@pytest.mark.parametrize(
    ("first", "second", "is_cached"),
    [
        ("y, pred, 'cal' AS role", "y, pred, 'test' AS role", False),
        ("id, y, pred", "id, y, round(pred) AS pred", False),
        ("g, y, pred", "g, cast(y AS decimal(9, 1)) AS y, pred", False),
        ("g, y, pred", "g, y, pred", True),
    ],
)
def test_views_that_dress_the_same_rows_differently(cli, spark, source, first, second, is_cached):
    table = f"parquet.`{source('all', ROWS.round({'y': 1}))['path']}`"
    inputs = {"calibration": {"table": "fitted"}, "evaluation": {"table": "judged"}}
    for days, code in (("day > 1", 2), ("day > 2", 0)):
        for name, shown, where in (("fitted", first, "day < 3"), ("judged", second, days)):
            view = spark.sql(f"SELECT {shown} FROM {table} WHERE {where}")
            (view.cache() if is_cached else view).createOrReplaceTempView(name)
        done = cli("run", inputs=inputs, gate={"fail_on": "never"})
        assert (done.code, " share " in done.err) == (code, bool(code)), done
        assert ("may or may not" in done.out) == (not code and "AS y" in second)


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_types_do_not_hide_shared_rows(cli, tmp_path, ending):
    (tmp_path / "days").mkdir()
    for day, rows in ROWS.round({"y": 0}).astype({"y": int}).groupby("day"):
        getattr(rows, f"to_{ending}")(tmp_path / f"days/{day}.{ending}", index=False)
    inputs = {
        "calibration": {"path": str(tmp_path / "days"), "format": ending},
        "evaluation": {"path": str(tmp_path / f"days/1.{ending}"), "types": {"y": "double"}},
    }
    cli("run", inputs=inputs).assert_refused("share 100 row")
