"""The gate passes only what it has judged, and rarely fails what is sound."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.stats import betabinom

from conformal_spark import ConformalError, calibrate
from conformal_spark.stats.evidence import weigh_worse_side
from conformal_spark.stats.fallbacks import surprise
from conformal_spark.thresholds.unusable import check_invalid_groups
from tests.support import by_segment, labelled, noisy, snapshot, spec, stored

REGIONS = labelled({"north": range(1, 100), "south": range(1, 100)})


def judged(**groups):
    """{group: (covered, missed)}, against thresholds under 999."""
    return labelled({name: [0] * hit + [999] * miss for name, (hit, miss) in groups.items()})


@pytest.fixture
def job(cli, source):
    """A command on REGIONS' calibration, with one further input."""

    def run(command, rows, *arguments, **settings):
        name = {"score": "scoring", "evaluate": "evaluation"}[command]
        settings = {"group_by": "g"} | settings
        cli(
            "calibrate", "--run-id", "1", inputs={"calibration": source("cal", REGIONS)}, **settings
        )
        inputs = {name: source("new", rows)}
        return cli(command, "--run-id", "2", *arguments, inputs=inputs, **settings)

    return run


@pytest.mark.parametrize("command", ["score", "evaluate"])
@pytest.mark.parametrize("known", [0, 200])
def test_renamed_groups_fail_the_gate_and_are_named(job, tmp_path, command, known):
    done = job(command, judged(North=(100, 0), NORTH=(3, 0), south=(known, 0)))
    done.assert_exit(3, "FAILED", "unseen values: g = 'North' (100 rows), g = 'NORTH' (3 rows)")
    assert "passed" not in done.out
    assert stored(tmp_path / "out", "runs").set_index("step").gate[command] == "failed"
    assert len(stored(tmp_path / "out", {"score": "intervals"}.get(command, "coverage")))


@pytest.mark.parametrize(
    ("unseen", "known", "settings", "code"),
    [
        (19, 0, {}, 0),
        (49, 951, {}, 0),
        (100, 200, {"keep": ["y"]}, 3),
        (100, 200, {"group_by": [], "also_protect": ["g"], "alpha": [0.2, 0.1]}, 3),
        (100, 200, {"small_groups": "pool", "min_group_size": 100}, 0),
        (100, 200, {"gate": {"max_unbounded_share": 0.4}}, 0),
        (100, 200, {"gate": {"fail_on": "never"}}, 0),
        (1, 200, {"gate": {"max_unbounded_share": 0}}, 3),
    ],
)
def test_what_counts_as_too_many_unbounded_rows(job, unseen, known, settings, code):
    job("score", judged(east=(unseen, 0), south=(known, 0)), **settings).assert_exit(code)


def test_a_pool_does_not_hide_renamed_groups(cli, source):
    rows = pd.concat([REGIONS, labelled({f"rare{i}": range(3) for i in range(5)})])
    inputs = {"calibration": source("cal", rows), "scoring": source("new", judged(North=(99, 0)))}
    cli("run", inputs=inputs, group_by="g", small_groups="pool").assert_exit(3, "pooled", "North")


def test_groups_of_just_enough_rows_do_not_hide_renamed_ones():
    assert surprise({9: 9000}, {9: 600, 0: 300}, 9) == 0


def rows_by_size(sizes, rows):
    return Counter({size: int(n) for size, n in enumerate(np.bincount(sizes, rows)) if n})


@pytest.mark.parametrize("groups", [1, 2, 5, 20, 100, 1000, 100_000])
@pytest.mark.parametrize("skew", [0, 1.1])
@pytest.mark.parametrize("needed", [9, 99])
def test_exchangeable_rows_rarely_surprise_the_calibration(groups, skew, needed):
    random, runs, alarms = np.random.default_rng(0), 20 if groups > 1000 else 600, 0
    weights = np.arange(1.0, groups + 1) ** -skew
    for _ in range(runs):
        rows = max(int(groups * needed * random.choice([0.1, 0.5, 0.9, 1, 1.1, 2, 5])), 9)
        sizes, new = random.multinomial([rows, max(rows, 10_000)], weights / weights.sum())
        alarms += surprise(rows_by_size(sizes, sizes), rows_by_size(sizes, new), needed) is not None
    assert alarms < 0.01 * runs


@pytest.mark.parametrize("groups", [1, 100, 100_000])
def test_groups_with_the_allowed_share_of_unusable_rows_are_rarely_refused(spark, groups):
    random, refusals = np.random.default_rng(0), 0
    for _ in range(5):
        rows = random.geometric(0.05, groups)
        invalid = random.binomial(rows, 0.05)
        table = pd.DataFrame({"grouping": "g", "segment": "s", "invalid": invalid})
        try:
            frame = spark.createDataFrame(table.assign(usable=rows - invalid))
            check_invalid_groups(frame, spec(), "scoring")
        except ConformalError:
            refusals += 1
    assert not refusals


def test_unbounded_rows_are_no_evidence(job, tmp_path):
    done = job(
        "evaluate", judged(north=(1590, 410), east=(2000, 0)), gate={"max_unbounded_share": 1}
    )
    done.assert_exit(3, "Coverage 79.5% (target 90%)", "2,000 rows unbounded, and not counted")
    assert stored(tmp_path / "out", "coverage").set_index("segment").verdict["overall"] == "under"


def test_rows_that_another_grouping_leaves_unbounded_are_no_evidence(spark):
    rows = spark.range(1, 1000).selectExpr("'a' g", "'x' h", "id y", "0 pred")
    calibration = calibrate(rows, spec(group_by="g", also_protect="h"))
    new = spark.range(4000).selectExpr(
        "'a' g", "if(id < 2000, 'x', 'new') h", "0 pred", "if(id < 410, 9999, 0) y"
    )
    assert by_segment(calibration.evaluate(new), "verdict")["a"] == "under"


def test_more_misses_than_tested_rows_are_under(spark):
    calibration = calibrate(spark.createDataFrame(REGIONS), spec(group_by="g", bounds=[0, 500]))
    new = spark.createDataFrame(judged(north=(1000, 0), east=(4000, 5000)))
    overall = by_segment(calibration.evaluate(new))["overall"]
    assert (overall.n, overall.n_covered, overall.verdict) == (10_000, 5000, "under")
    assert overall.p_value < 1e-9


@pytest.mark.parametrize(
    ("rows", "settings", "outcome"),
    [
        (judged(north=(900, 100), south=(900, 100)), {}, "passed"),
        (judged(north=(5, 0)), {}, "inconclusive"),
        (judged(east=(5, 0)), {}, "inconclusive"),
        (judged(north=(100, 900)), {"gate": {"fail_on": "never"}}, "inconclusive"),
    ],
)
def test_too_little_evidence_is_inconclusive(job, cli, tmp_path, rows, settings, outcome):
    job("evaluate", rows, **settings).assert_exit(0, f") {outcome}: ")
    cli("report", "--html", tmp_path / "page.html").assert_exit(0)
    assert f"gate {outcome}" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(("column", "value"), [("pred", np.nan), ("y", np.inf)])
def test_an_evaluation_of_mostly_unusable_rows_is_refused(job, column, value):
    rows = judged(north=(3000, 0))
    rows.loc[5:, column] = value
    job("evaluate", rows).assert_refused("2,995 of 3,000 evaluation rows", "max_invalid_share")


def spoiled(column, value):
    rows = labelled({"big": range(20_000), "small": range(781)})
    rows.loc[rows.index[-478:], column] = value
    return rows


def test_one_group_of_mostly_unusable_rows_is_refused(job, cli, source):
    inputs = {"calibration": source("spoiled", spoiled("y", np.inf))}
    done = cli("calibrate", inputs=inputs, group_by="g")
    done.assert_refused("478 of 781 calibration rows of g = small")
    new = spoiled("pred", np.nan)
    job("score", new, keep=["y"]).assert_refused("478 of 781 scoring rows of g = small")
    job("evaluate", new).assert_refused("478 of 781 evaluation rows of g = small")


def test_swapped_quantiles_are_refused(cli, source):
    rows = noisy(300, 0).eval("lo = pred - 2").eval("hi = pred + 2")
    swapped = source("swapped", rows.rename(columns={"lo": "hi", "hi": "lo"}))
    cqr = {"method": "cqr", "low": "lo", "high": "hi"}
    cli("calibrate", inputs={"calibration": swapped}, **cqr).assert_refused("swapped")
    inputs = {"calibration": source("cal", rows), "scoring": swapped}
    cli("run", inputs=inputs, **cqr).assert_refused("300 scoring rows", "swapped")


def test_missing_labels_leave_the_earlier_verdict(cli, source, tmp_path):
    day = judged(north=(100, 300)).reset_index()
    inputs = {
        "calibration": source("cal", REGIONS),
        "scoring": source("day", day[["index", "pred"]]),
    }
    cli("run", "--run-id", "1", inputs=inputs)

    def evaluate(labels, **gate):
        late = {"labels": source("labels", labels) | {"key": "index"}}
        return cli("evaluate", "--run-id", "1", inputs=late, gate=gate)

    strangers = day.assign(index=day.index + 1000)
    evaluate(strangers).assert_exit(0, "inconclusive")
    evaluate(day[:100], min_labelled_share=0.5).assert_exit(3, "Only 25.0% of the rows")
    evaluate(day).assert_exit(3, "Coverage 25.0%")
    before = snapshot(tmp_path / "out")
    for labels in (strangers, day[:5]):
        evaluate(labels).assert_exit(3, "inconclusive", "earlier audit of 400 rows stays")
    assert snapshot(tmp_path / "out") == before


def test_an_earlier_pass_does_not_excuse_renamed_groups(job, cli, source):
    job("evaluate", judged(north=(900, 100), south=(900, 100))).assert_exit(0, ") passed")
    renamed = {"evaluation": source("renamed", judged(North=(1000, 0)))}
    done = cli("evaluate", "--run-id", "2", inputs=renamed, group_by="g")
    done.assert_exit(3, "g = 'North'", "earlier audit of 2,000 rows stays")


def test_a_group_without_labels_is_not_passed(job):
    rows = judged(north=(900, 100), south=(500, 0))
    rows.loc[rows.g == "south", "y"] = np.nan
    job("evaluate", rows).assert_exit(0, ") inconclusive", "most of its rows have no label")


@pytest.mark.parametrize(("below", "above", "verdict"), [(85, 415, "under"), (240, 260, "ok")])
def test_equal_tails_are_audited_on_each_side(spark, below, above, verdict):
    rows = spark.range(-2000, 2000).selectExpr("id y", "0 pred")
    label = f"CASE WHEN id < {below} THEN -9999 WHEN id < {below + above} THEN 9999 ELSE 0 END y"
    new = spark.range(5000).selectExpr(label, "0 pred")
    [overall] = calibrate(rows, spec(tails="equal")).evaluate(new).collect()
    assert (overall.coverage, overall.verdict) == (0.9, verdict)


def test_one_side_follows_the_law_of_its_own_threshold():
    rate = 10 / 100
    counts = pd.DataFrame({"n_tested": [500], "n_below": 3, "n_above": 48}).assign(
        expected_misses=500 * rate, pair_noise=500**2 * rate * (1 - rate) / 101
    )
    assert weigh_worse_side(counts) == pytest.approx([betabinom.sf(47, 500, 5, 95)])


def test_a_key_of_another_type_is_refused_before_anything_is_published(cli, source, tmp_path):
    day = judged(north=(9, 1)).reset_index()
    labels = source("labels", day.astype({"index": float})) | {"key": "index"}
    inputs = {"calibration": source("cal", REGIONS), "scoring": source("day", day)}
    cli("run", inputs=inputs | {"labels": labels}).assert_refused("types: {index: bigint}")
    assert not (tmp_path / "out").exists()
    labels["types"] = {"index": "bigint"}
    cli("run", inputs=inputs | {"labels": labels}).assert_exit(0, "Coverage 90.0%")
