"""Verdicts, the worst segment, discovery and the gate."""

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F
from scipy import stats

from conformal_spark import calibrate
from conformal_spark.audit import verdicts
from conformal_spark.stats.evidence import holm_cutoff, weigh
from conformal_spark.stats.slices import Axis, candidates
from tests import real_data
from tests.support import by_segment, labelled, noisy, spec, stored


def simulated_counts(random, runs, n, m, true_coverage=None):
    """Counts for groups of n calibration and m test rows, and for their total, in each run."""
    misses = (n + 1) // 10
    rate = misses / (n + 1)
    chance = true_coverage or random.beta(n + 1 - misses, misses, (runs, len(n)))
    parts = {
        "n": m,
        "n_tested": m,
        "n_covered": random.binomial(m, chance, (runs, len(n))),
        "expected_misses": m * rate,
        "pair_noise": m**2.0 * rate * (1 - rate) / (n + 2),
    }
    wide = {name: np.broadcast_to(values, (runs, len(n))) for name, values in parts.items()}
    with_total = {name: np.c_[v, v.sum(axis=1)].ravel() for name, v in wide.items()}
    return pd.DataFrame(with_total).assign(alpha=0.1)


def weighed_runs(counts, runs):
    """Each run has its own cutoff, so p is given as a multiple of it."""
    table = weigh(counts)
    p_values = table.p_value.to_numpy().reshape(runs, -1)
    cutoffs = [holm_cutoff(len(p), lambda level, p=p: int((p < level).sum())) for p in p_values]
    relative = (p_values / np.array(cutoffs)[:, None]).ravel()
    return table.assign(p_value=relative, run=np.arange(len(table)) // p_values.shape[1])


def runs_flagged(spark, weighed):
    under = spark.createDataFrame(weighed).where(verdicts.is_under(1.0, tolerance=None))
    return under.select("run").distinct().count()


@pytest.mark.parametrize("groups", [1, 10, 1000])
@pytest.mark.parametrize("size", [20, 100, 2000, 100_000, "mixed"])
def test_the_gate_rarely_fires_on_exchangeable_data(spark, groups, size):
    random, runs = np.random.default_rng(0), 200 if groups == 1000 else 2000
    if size == 100_000 and groups == 1000:
        runs = 20
    n = np.geomspace(20, 100_000, groups).astype(int) if size == "mixed" else np.full(groups, size)
    m = np.maximum(n, 1000)[::-1]
    share = runs_flagged(spark, weighed_runs(simulated_counts(random, runs, n, m), runs)) / runs
    assert share <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / runs)


def test_the_gate_catches_a_74_percent_cohort(spark):
    sizes = np.array([500])
    counts = simulated_counts(np.random.default_rng(0), 2000, sizes, sizes, true_coverage=0.74)
    assert runs_flagged(spark, weighed_runs(counts, 2000)) >= 0.99 * 2000


def test_p_values_of_a_real_job_are_beta_binomial_on_the_driver_and_off_it(spark, monkeypatch):
    def draw(per_group, seed):
        return spark.range(300 * per_group).selectExpr(
            "id % 300 AS g", f"randn({seed}) AS y", "0 pred"
        )

    calibration = calibrate(draw(100, 1), spec(group_by="g"))
    on_driver = calibration.evaluate(draw(1000, 50)).toPandas().sort_values("segment")
    monkeypatch.setattr(verdicts, "DRIVER_SEGMENTS", 0)
    on_workers = calibration.evaluate(draw(1000, 50)).toPandas().sort_values("segment")
    pd.testing.assert_frame_equal(
        on_driver.reset_index(drop=True), on_workers.reset_index(drop=True)
    )
    groups = on_driver[on_driver.grouping == "g"]
    assert groups.p_value.to_numpy() == pytest.approx(
        stats.betabinom.cdf(groups.n_covered, 1000, 91, 10)
    )
    assert "under" not in set(on_driver.verdict)

    # The overall row adds up the noise of all 300 groups.
    overall, law = on_driver[on_driver.grouping == "overall"].iloc[0], stats.betabinom(1000, 91, 10)
    expected = stats.norm.cdf(overall.n_covered, 300 * law.mean(), np.sqrt(300 * law.var()))
    assert overall.p_value == pytest.approx(expected, abs=0.01)


def test_worst_goes_by_evidence_and_small_segments_are_never_ok(spark):
    calibration = calibrate(spark.range(1, 10_000).selectExpr("id y", "0 pred"), spec(segments="g"))
    counts = {"unlucky": (1, 2), "lucky": (5, 0), "weak": (1770, 230), "fine": (1820, 180)}
    new = labelled({name: [0] * hit + [1e9] * miss for name, (hit, miss) in counts.items()})
    table = by_segment(calibration.evaluate(spark.createDataFrame(new)))
    assert [name for name, row in table.items() if row.is_worst] == ["weak"]
    assert [table[name].verdict for name in counts] == ["too_few", "too_few", "ok", "ok"]


def test_a_certain_but_slight_shortfall_is_tolerated(spark):
    calibration = calibrate(spark.range(1, 90_000).selectExpr("id y", "0 pred"), spec())
    new = spark.range(100_000).selectExpr("if(id < 89200, 0, 1e9) y", "0 pred")
    assert [calibration.evaluate(new, t).first().verdict for t in (0.01, 0.005)] == ["ok", "under"]


def test_evaluation_reads_its_input_once(spark):
    seen = spark.sparkContext.accumulator(0)
    counted = F.udf(lambda y: seen.add(1) or y, "double").asNondeterministic()
    rows = spark.createDataFrame(noisy(200, 0))
    settings = spec(group_by="g", derive={"up": "x > 0"}, segments=["up", ["g", "up"]])
    table = calibrate(rows, settings).evaluate(rows.withColumn("y", counted("y")))
    assert (table.count(), seen.value) == (1 + 2 + 2 + 4, 200)


def test_the_gate_exits_3_after_writing(cli, source, tmp_path):
    inputs = {
        "calibration": source("cal", noisy(2000, 0)),
        "evaluation": source("test", noisy(2000, 1)),
    }
    measured = cli("run", "--run-id", "1", inputs=inputs, segments=["g"])
    assert measured.code == 0
    assert "worst segment: g = b at" in measured.out
    assert (
        cli(
            "evaluate", "--run-id", "2", "--set", "gate.fail_on=any", inputs=inputs, segments="g"
        ).code
        == 3
    )
    inputs["evaluation"] = source("drifted", noisy(2000, 1, spread=(2, 6)))
    assert cli("evaluate", "--run-id", "3", inputs=inputs).code == 3
    runs = stored(tmp_path / "out", "runs").query("step == 'evaluate'")
    assert dict(zip(runs.conformal_run, runs.gate_failed, strict=True)) == {
        "1": False,
        "2": True,
        "3": True,
    }
    assert set(stored(tmp_path / "out", "coverage").conformal_run) == {"1", "2", "3"}


def test_late_labels_in_two_instalments(cli, source, tmp_path):
    day = labelled({"a": [1, 2, 3, 99], "b": [1, 99]}).assign(order=range(6))
    inputs = {
        "calibration": source("cal", labelled({"a": range(1, 20), "b": range(1, 20)})),
        "scoring": source("day", day.drop(columns="y")),
    }
    assert cli("run", "--run-id", "007", inputs=inputs, group_by="g").code == 0
    (tmp_path / "day.parquet").unlink()

    def evaluate(labels):
        late = {"labels": source("labels", labels[["order", "y"]]) | {"key": "order"}}
        return cli("evaluate", "--run-id", "007", inputs=late)

    for labels, expected in ((day[2:5], [3, 2, 3]), (day, [6, 4, 0])):
        assert evaluate(labels).code == 0
        overall = stored(tmp_path / "out", "coverage").query("segment == 'overall'")
        assert overall[["n", "n_covered", "n_unlabelled"]].to_numpy().tolist() == [expected]
    refused = evaluate(pd.concat([day, day[:1]]))
    assert refused.code == 2
    assert "the key [order] occurs more than once" in refused.err


def test_discovery_finds_late_departures_with_predicates_that_can_be_declared(spark):
    table = real_data.with_predictions(real_data.flights(), real_data.FLIGHT_NUMBERS)
    table["dest"] = table.dest.replace("ORD", "O'${env:HOME}\\")
    table.loc[table.dest.str.startswith("O'") & (table.row_id % 4 == 0), "y"] += 100
    fit_on, new = (spark.createDataFrame(table[table.split == part]) for part in ("cal", "test"))
    settings = spec(group_by="carrier", discover=["month", "dest", "dep_delay"])
    found = calibrate(fit_on, settings).discover(new).collect()
    predicates = [row.predicate for row in found]
    assert any(p.startswith("dep_delay >") for p in predicates), predicates
    assert any(p.startswith("month >") for p in predicates), predicates
    assert not any(row.guaranteed for row in found)
    [airport] = [
        row for row in found if row.predicate.startswith("dest = 'O") and "AND" not in row.predicate
    ]
    assert new.where(airport.predicate).count() == pytest.approx(2 * airport.n, rel=0.1)


def test_discovery_reports_a_weak_slice_and_nothing_where_there_is_none(spark):
    def draw(seed):
        return spark.range(8000).selectExpr(
            "id % 7 a", "string(id % 11) b", f"randn({seed}) y", "0 pred"
        )

    calibration = calibrate(draw(1), spec(discover=["a", "b"]))
    assert calibration.discover(draw(10)).count() == 0
    noisier = draw(10).selectExpr("a", "b", "pred", "if(b = '3', 4 * y, y) AS y")
    found = [row.predicate for row in calibration.discover(noisier).collect()]
    assert "b = '3'" in found


def test_search_then_confirmation_rarely_invents_a_slice(spark):
    random, axes = np.random.default_rng(0), [Axis(13, 12), Axis(30, 0)]
    tested, proposals = [], 0
    for run in range(500):
        rows = random.poisson(30, (2, 13, 30))
        # One threshold from 500 rows serves both halves, so they share its luck.
        search, confirm = np.stack([rows, random.binomial(rows, random.beta(50, 451))], axis=-1)
        counts = {(0,): search.sum(axis=1), (1,): search.sum(axis=0), (0, 1): search}
        slices = [
            [slice(*one.spans.get(i, (None,))) for i in (0, 1)]
            for one in candidates(axes, counts, 0.1, 24)
        ]
        if slices:
            m, missed = np.array([confirm[i, j].sum(axis=(0, 1)) for i, j in slices]).T
            rate = 50 / 501
            table = pd.DataFrame({"n": m, "n_tested": m, "n_covered": m - missed, "alpha": 0.1})
            table = table.assign(
                expected_misses=m * rate, pair_noise=m**2.0 * rate * (1 - rate) / 502
            )
            proposals += 1
            tested.append(weighed_runs(table, 1).assign(run=run))
    assert proposals > 50
    assert runs_flagged(spark, pd.concat(tested, ignore_index=True)) <= 0.05 * 500


def test_past_the_broadcast_limit_thresholds_are_joined_by_a_shuffle(spark, monkeypatch, capsys):
    monkeypatch.setattr("conformal_spark.spark.frames.BROADCAST_ROWS", 1)
    monkeypatch.setattr("conformal_spark.thresholds.lookup.INLINE_ROWS", 0)
    rows = spark.createDataFrame(labelled({"a": range(1, 20), None: range(1, 10)}))
    calibration = calibrate(rows, spec(group_by="g"))
    scored = calibration.transform(rows)
    assert {row.g: round(row.interval_upper) for row in scored.collect()} == {"a": 18, None: 9}
    scored.explain()
    assert "Broadcast" not in capsys.readouterr().out
    assert by_segment(calibration.evaluate(rows), "n_covered") == {
        "overall": 27,
        "a": 18,
        "null": 9,
    }
