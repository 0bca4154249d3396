"""The commands, their tables, and what they refuse."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import exact_threshold, labelled, noisy, snapshot, stored

ROWS = labelled({"a": range(1, 20), "b": range(101, 120)})


@pytest.fixture
def inputs(source):
    return {"calibration": source("cal", ROWS), "scoring": source("new", ROWS)}


def test_run_writes_the_four_tables(cli, source, tmp_path):
    fit_on, new = noisy(500, 2), noisy(300, 3)
    new.loc[0, "pred"] = np.nan
    inputs = {"calibration": source("cal", fit_on), "scoring": source("new", new)}
    done = cli("run", inputs=inputs | {"evaluation": inputs["scoring"]}, group_by=["g"])
    assert done.code == 0
    assert "0 rows unbounded" in done.out
    out = tmp_path / "out"
    expected = {g: exact_threshold((part.y - part.pred).abs()) for g, part in fit_on.groupby("g")}
    assert stored(out, "thresholds").set_index("segment").threshold.to_dict() == expected
    intervals = stored(out, "intervals").sort_values("id")
    assert list(intervals.id) == list(new.id)
    np.testing.assert_allclose(intervals.interval_upper, new.pred + new.g.map(expected))
    covered = ((new.y - new.pred).abs() <= new.g.map(expected)).groupby(new.g).sum().to_dict()
    coverage = stored(out, "coverage").set_index("segment")
    assert coverage.n_covered.to_dict() == covered | {"overall": sum(covered.values())}
    runs = stored(out, "runs").set_index("step")
    assert runs.n_rows.to_dict() == {"calibrate": 500, "score": 300, "evaluate": 300}
    assert runs.n_invalid.to_dict() == {"calibrate": 0, "score": 1, "evaluate": 1}
    assert runs.finished_at.notna().all()


@pytest.mark.parametrize(
    ("command", "scoring", "settings", "message"),
    [
        ("run", ROWS.drop(columns="pred"), {}, "inputs.scoring: The input has no column 'pred'"),
        ("run", ROWS, {"label": "g"}, "'g' is string, but must be numeric"),
        ("run", ROWS[:0], {}, "The scoring input has no rows"),
        ("run", ROWS, {"alpha": 90}, "write 0.1"),
        ("run", ROWS, {"groupby": "g"}, "Did you mean 'group_by'?"),
        ("run", ROWS.assign(Interval_Lower=1), {}, "already has the output column interval_lower"),
        ("run", ROWS.assign(pred=np.inf), {}, "38 of 38 scoring rows (100.0%) have a null"),
        ("run", ROWS, {"output": "out"}, "such as `output: {path: ...}`"),
        ("score", ROWS, {}, "Run `conformal-spark calibrate` first"),
        ("evaluate", ROWS, {}, "calibration"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(
    cli, source, inputs, tmp_path, command, scoring, settings, message
):
    done = cli(command, inputs=inputs | {"scoring": source("bad", scoring)}, **settings)
    assert (done.code, done.out) == (2, "")
    assert message in done.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"path": "/no/such/file"}, "Cannot read /no/such/file"),
        ({"where": "nope = 1"}, "where: "),
        ({"where": "y < 0"}, "The calibration input has no rows"),
        ({"format": "json"}, "Cannot read"),
    ],
)
def test_unreadable_input_exits_2(cli, inputs, change, message):
    done = cli("calibrate", inputs={"calibration": inputs["calibration"] | change})
    assert done.code == 2
    assert message in done.err


def test_missing_java_is_one_line(tmp_path):
    env = {k: v for k, v in os.environ.items() if k != "JAVA_HOME"} | {"PATH": str(tmp_path)}
    command = [sys.executable, "-m", "conformal_spark", "demo"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1
    assert "Install Java 17" in done.stderr


def test_a_backfill_uses_the_newest_calibration_at_or_before_it(cli, source, inputs, tmp_path):
    early, late, odd = "007", "2026-03-01T00:00:00+00:00", "z/../x' OR '1'='1 %41 [*]"
    for run_id, shift in ((early, 0), (late, 1000)):
        dated = source("cal", ROWS.assign(y=ROWS.y + shift, day=run_id)) | {
            "where": "day = :run_id"
        }
        assert cli("calibrate", "--run-id", run_id, inputs={"calibration": dated}).code == 0
    assert "at or before run id '001'" in cli("score", "--run-id", "001", inputs=inputs).err
    assert cli("score", "--run-id", "8", inputs=inputs).code == 0
    assert cli("score", "--run-id", "002", "--calibration", late, inputs=inputs).code == 0
    both = source("both", pd.concat([ROWS.assign(day=odd), ROWS.assign(day="x")]))
    assert (
        cli("score", "--run-id", odd, inputs={"scoring": both | {"where": "day = :run_id"}}).code
        == 0
    )
    intervals = stored(tmp_path / "out", "intervals").groupby("conformal_run").interval_upper
    assert intervals.max().round().to_dict() == {"8": 117, "002": 1117, odd: 1117}
    assert set(intervals.size()) == {len(ROWS)}
    assert set(stored(tmp_path / "out", "thresholds").conformal_run) == {early, late}


def test_the_stored_calibration_rules_and_refusals_change_nothing(cli, source, inputs, tmp_path):
    grouped = {"derive": {"h": "upper(g)"}, "group_by": "h"}
    assert cli("run", "--run-id", "1", inputs=inputs, **grouped).code == 0
    before = snapshot(tmp_path / "out")
    retyped = source("retyped", ROWS.assign(y="text"))
    for command, settings, message in [
        ("score", {"group_by": "g"}, "group_by is ['g'], but was ['h']"),
        ("score", {"alpha": 0.2}, "alpha is 0.2, but was 0.1"),
        ("score", {"derive": {"h": "lower(g)"}}, "derive.h was upper(g)"),
        ("score", {"inputs": {"scoring": retyped}}, "'y' is string now but double"),
        ("score", {"inputs": {"scoring": {"path": f"{tmp_path}/out/intervals"}}}, "overlaps"),
        ("evaluate", {"inputs": {"evaluation": inputs["calibration"]}}, "share 38 row(s)"),
    ]:
        done = cli(command, "--run-id", "2", **{"inputs": inputs} | grouped | settings)
        assert (done.code, message in done.err) == (2, True), done.err
    unusable = {"scoring": source("unusable", ROWS.assign(pred=np.nan))}
    assert cli("score", "--run-id", "1", inputs=unusable, **grouped).code == 2
    assert snapshot(tmp_path / "out") == before


def test_half_written_and_future_output_is_refused(cli, inputs, tmp_path):
    for run_id in "12":
        assert cli("calibrate", "--run-id", run_id, inputs=inputs).code == 0
    record = tmp_path / "out/runs/conformal_run=2"
    [part] = (tmp_path / "out/thresholds/conformal_run=2").glob("*.parquet")
    for piece in (part, record):
        piece.rename(tmp_path / "aside")
        assert "run '2' is half-written" in cli("score", "--run-id", "3", inputs=inputs).err
        (tmp_path / "aside").rename(piece)

    [part] = record.glob("*/*.parquet")
    table = pq.ParquetFile(part).read()
    at = table.column_names.index("format_version")
    pq.write_table(
        table.set_column(at, "format_version", pa.array([3], pa.int32())),
        part.with_name("new.parquet"),
    )
    assert "format_version 3" in cli("calibrate", inputs=inputs).err


def test_a_folder_or_table_that_is_not_ours_is_refused(cli, spark, inputs, tmp_path):
    (tmp_path / "out/intervals").mkdir(parents=True)
    (tmp_path / "out/intervals/precious.txt").write_text("keep")
    before = snapshot(tmp_path / "out")
    assert "did not write" in cli("run", inputs=inputs).err
    assert snapshot(tmp_path / "out") == before
    spark.sql("CREATE TABLE their_runs (x int) USING parquet")
    assert (
        "was not made by"
        in cli("run", inputs=inputs, output={"database": "default", "prefix": "their_"}).err
    )


def test_a_copy_without_empty_folders_is_still_ours(cli, inputs, tmp_path):
    assert cli("calibrate", inputs=inputs).code == 0
    (tmp_path / "out/_conformal_spark").rmdir()
    assert "38 rows (38 ok)" in cli("score", inputs=inputs).out


def test_a_tilde_is_the_home_folder(cli, inputs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    cli("calibrate", inputs={"calibration": {"path": "~/cal.parquet"}}, output={"path": "~/home"})
    assert list(stored(tmp_path / "home", "thresholds").n) == [len(ROWS)]


def test_compare_refuses_an_empty_evaluation(cli, inputs):
    done = cli("compare", inputs=inputs | {"evaluation": inputs["scoring"] | {"where": "y < 0"}})
    assert (done.code, "has no rows with a label" in done.err) == (2, True)


def test_the_summary_names_small_and_unstable_groups_as_text(cli, source):
    rows = labelled({"[red]\x1b[2J": range(12), "tiny": range(3), "large": range(500)})
    out = cli("calibrate", inputs={"calibration": source("cal", rows)}, group_by="g").out
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert "g = [red]\\x1b[2J 12 77.9% to 99.6% 110" in lines
    assert "g = tiny 3 unbounded 9" in lines
    assert "large" not in out


@pytest.mark.parametrize("is_garbage", [False, True])
def test_a_garbage_scale_is_called_out(cli, source, is_garbage):
    rows = noisy(3000, 0)
    rows["s"] = np.exp(rows.x) if is_garbage else rows.g.map({"a": 1, "b": 3})
    out = cli(
        "calibrate", inputs={"calibration": source("cal", rows)}, method="normalized", scale="s"
    ).out
    assert ("WARNING: the scale does not track" in out) == is_garbage


def test_compare_prices_the_reflex_of_lowering_alpha(cli, source, tmp_path):
    fit_on, new = (noisy(3000, seed).eval("s = 1 + 2 * (g == 'b')") for seed in (0, 1))
    inputs = {"calibration": source("cal", fit_on), "evaluation": source("new", new)}
    out = cli("compare", inputs=inputs, scale="s", group_by="g").out
    lines = [line for line in out.splitlines() if line.startswith(("  absolute", "  normalized"))]
    assert len(lines) == 6
    assert "(under)" in lines[0]
    assert "(under)" not in "".join(lines[1:])
    neediest = exact_threshold((fit_on.y - fit_on.pred).abs()[fit_on.g == "b"])
    assert "alpha lowered to 0.05" in lines[2]
    assert f" {2 * neediest:#.4g} " in lines[2]
    assert not (tmp_path / "out").exists()
