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


def test_rows_that_may_have_been_added_since_are_inconclusive(cli, source):
    cli("calibrate", inputs={"calibration": source("all", ROWS)})
    grown = source("all", pd.concat([ROWS, noisy(2000, 1).assign(day=9)]))
    done = cli("evaluate", inputs={"evaluation": grown | {"where": "day = 9"}})
    done.assert_exit(0, "inconclusive", "may or may not")
    cli("evaluate", inputs={"evaluation": grown | {"where": "day > 4"}}).assert_refused("share")
