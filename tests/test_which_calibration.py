"""Which calibration a run uses, and what it says about it."""

from itertools import pairwise

import pytest

from conformal_spark.settings import run_ids
from tests.support import labelled, snapshot, stored

ROWS = labelled({"a": range(1, 20)})


@pytest.fixture
def inputs(source):
    return {"calibration": source("cal", ROWS), "scoring": source("new", ROWS)}


def test_an_omitted_setting_means_its_default_unless_pinned(cli, inputs):
    cli("calibrate", "--run-id", "1", "--set", "alpha=0.5", inputs=inputs).assert_exit(0)
    cli("score", "--run-id", "2", inputs=inputs).assert_refused("alpha is 0.1 (the default)")
    cli("score", "--calibration", "1", inputs=inputs).assert_exit(0, " at 50% ")
    cli("score", "--calibration", "1", inputs=inputs, alpha=0.1).assert_refused("but was 0.5")


def test_derive_cannot_stand_in_for_a_calibrated_column(cli, source, inputs):
    cli("calibrate", inputs=inputs, group_by="g").assert_exit(0)
    without = {"scoring": source("bare", ROWS.drop(columns="g"))}
    cli("score", inputs=without, group_by="g", derive={"g": "'a'"}).assert_refused("g is derived")


def test_numbers_in_run_ids_sort_by_value(cli, inputs):
    for run_id in ("v1", "v9"):
        cli("calibrate", "--run-id", run_id, inputs=inputs)
    cli("score", "--run-id", "v10", inputs=inputs).assert_exit(0, "calibration of run v9 ")


@pytest.mark.parametrize(
    "ids",
    [
        ["1", "002", "10", "V1", "v9", "v9-fix", "v10"],
        ["2026-02-28", "20260301", "2026-03-01-b", "2026-03-01T10:00+05:00", "2026-03-01 06:00"],
        ["2026-03-01T09:00:00.25Z", "2026-03-01T09:00:00.5Z", "2026-03-01T09:00:01"],
    ],
)
def test_the_order_of_run_ids(ids):
    assert all(run_ids.order(a) < run_ids.order(b) for a, b in pairwise(ids))


def test_a_date_covers_its_whole_day_and_the_summary_gives_the_age(cli, inputs):
    cli("calibrate", "--run-id", "2019-01-01", inputs=inputs)
    cli("score", "--run-id", "2019-01-11", inputs=inputs).assert_exit(0, "(10.0 days old)")
    made = cli("calibrate", inputs=inputs).out.split()[2]
    cli("score", "--run-id", made[:10], inputs=inputs).assert_exit(
        0, f"at 90% with the calibration of run {made} (0.0 days old)"
    )
    cli("score", "--run-id", "2019-01-12", inputs=inputs).assert_exit(0, "run 2019-01-01 ")


def test_the_gate_can_limit_the_age(cli, inputs, tmp_path):
    cli("calibrate", "--run-id", "2019-01-01", inputs=inputs)
    gate = {"max_age_days": 7}
    cli("score", "--run-id", "2019-01-08", inputs=inputs, gate=gate).assert_exit(0)
    done = cli("score", "--run-id", "x", inputs=inputs, gate=gate)
    done.assert_exit(3, "max_age_days")
    assert len(stored(tmp_path / "out", "intervals")) == 2 * len(ROWS)


def test_ids_that_do_not_tell_the_newer_calibration_are_refused(cli, inputs):
    for run_id in ("2019-01-01", "old", "new"):
        cli("calibrate", "--run-id", run_id, inputs=inputs)
    cli("score", "--run-id", "today", inputs=inputs).assert_refused("'new' was made after 'old'")
    cli("score", inputs=inputs).assert_refused("was made after '2019-01-01'")
    cli("score", "--run-id", "2019-01-02", inputs=inputs).assert_exit(0, "run 2019-01-01 ")


def test_an_empty_pin_is_refused(cli, inputs):
    cli("calibrate", inputs=inputs)
    cli("score", "--calibration", "", inputs=inputs).assert_refused("cannot be a run id")


def test_an_audit_is_of_the_calibration_that_scored_the_run(cli, source, inputs, tmp_path):
    cli("calibrate", "--run-id", "1", inputs=inputs)
    cli("calibrate", "--run-id", "2", inputs={"calibration": source("wide", ROWS.assign(y=99))})
    cli("score", "--run-id", "3", "--calibration", "1", inputs=inputs)
    judged = {"evaluation": source("test", labelled({"a": [50] * 200}))}
    cli("evaluate", "--run-id", "3", inputs=judged).assert_exit(3, "Coverage 0.0%")
    cli("evaluate", "--run-id", "3", "--calibration", "2", inputs=judged).assert_refused("scored")


def test_a_dry_run_does_everything_but_publish(cli, source, inputs, tmp_path):
    new = labelled({"a": [50] * 200}).reset_index()
    inputs |= {"scoring": source("new", new), "labels": source("labels", new) | {"key": "index"}}
    cli("run", "--dry-run", inputs=inputs).assert_exit(3, "Coverage 0.0%", "nothing was published")
    assert not (tmp_path / "out").exists()
    cli("run", "--run-id", "1", inputs=inputs)
    before = snapshot(tmp_path / "out")
    for command in ("calibrate", "score", "evaluate", "run"):
        assert "dry run" in cli(command, "--run-id", "1", "--dry-run", inputs=inputs).out
    assert snapshot(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("made", "run_id", "chosen"),
    [
        (["20260301", "20260308"], "2026030200", "20260301"),
        (["cal-2026-03-01", "cal-2026-03-08"], "score-2026-03-02", "cal-2026-03-01"),
        (["cal_2026_03_01", "cal_2026_03_08"], "score_2026_03_02", "cal_2026_03_01"),
        (["2026-03-01_1000", "2026-03-02_1800"], "2026-03-02 10:00", "2026-03-01_1000"),
        (["2026-03-01-9", "2026-03-02-18"], "2026-03-02-10", "2026-03-01-9"),
        (["eu-2026-03-01", "us-2026-03-01"], "eu-2026-03-02", "eu-2026-03-01"),
        (["2026-03-01-v2"], "2026-03-02-v2", "2026-03-01-v2"),
    ],
)
def test_a_date_counts_anywhere_in_an_id(cli, inputs, made, run_id, chosen):
    for other in made:
        cli("calibrate", "--run-id", other, inputs=inputs)
    cli("score", "--run-id", run_id, inputs=inputs).assert_exit(0, f"run {chosen} (1.0 days old)")


@pytest.mark.parametrize(
    ("made", "run_id"),
    [
        (["3f2a9c1", "9b07e44"], "7d1c0aa"),
        (["25-02-2026", "01-03-2026"], "28-03-2026"),
        (["cal-v9", "cal-v12"], "score-v10"),
    ],
)
def test_ids_whose_numbers_are_no_order_need_a_pin(cli, inputs, made, run_id):
    for other in made:
        cli("calibrate", "--run-id", other, inputs=inputs)
    cli("score", "--run-id", run_id, inputs=inputs).assert_refused("--calibration")
    cli("score", "--run-id", made[0], inputs=inputs).assert_exit(0, f"of run {made[0]} ")
