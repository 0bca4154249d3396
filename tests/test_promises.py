"""Each promise, by simulation through the product. A trial is one group of a Spark job.

Labels follow a known heavy-tailed law, so an interval's true coverage is
known exactly, and no test rows are needed to estimate it.
"""

import itertools

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F
from scipy import stats

from conformal_spark import calibrate
from conformal_spark.selection import ranking
from tests.support import labelled, spec

TRIALS = 2000
SIZES = np.array([3, 9, 19, 30, 59])
LAW = stats.t(2)
METHODS = {
    "absolute": {},
    "normalized": {"method": "normalized", "scale": "s"},
    "cqr": {"method": "cqr", "low": "lo", "high": "hi"},
}


def trial_rows(random, trial, tied=False):
    spread = random.choice([0.5, 3.0], len(trial))
    y = spread * LAW.rvs(len(trial), random_state=random)
    return pd.DataFrame({"trial": trial, "spread": spread, "y": y.round() if tied else y}).assign(
        pred=0.2, s=np.sqrt(spread), lo=-2 * spread, hi=3 * spread
    )


def true_misses(spark, tied=False, **settings):
    """For each trial and level: n, and the true chance of a miss below and above."""
    random, sizes = np.random.default_rng(0), np.tile(SIZES, TRIALS)
    rows = trial_rows(random, np.repeat(np.arange(len(sizes)), sizes), tied)
    rows["third"] = rows.index % 3 == 0
    spec_ = spec(group_by="trial", **settings)
    calibration = calibrate(spark.createDataFrame(rows), spec_)
    new = (
        rows.drop_duplicates("spread")
        .drop(columns=["trial", "y"])
        .merge(pd.DataFrame({"trial": np.arange(len(sizes))}), how="cross")
    )
    scored = calibration.transform(spark.createDataFrame(new)).toPandas()
    found = []
    for alpha, names in zip(spec_.alphas, spec_.answer_columns, strict=True):
        suffix = names["status"].removeprefix("interval_status")
        lower, upper = scored[f"interval_lower{suffix}"], scored[f"interval_upper{suffix}"]
        if tied:
            lower, upper = np.ceil(lower) - 0.5, np.floor(upper) + 0.5
        misses = scored.assign(
            below=LAW.cdf(lower / scored.spread), above=LAW.sf(upper / scored.spread)
        )
        found.append(
            misses.groupby("trial")[["below", "above"]].mean().assign(n=sizes, alpha=alpha)
        )
    return pd.concat(found).eval("miss = below + above")


def margin(values):
    return 4 * values.std() / np.sqrt(len(values)) + 1e-12


def assert_marginal(trials, column="miss", share=1.0, sharp=False):
    for (n, alpha), group in trials.groupby(["n", "alpha"]):
        rate = group[column]
        assert rate.mean() <= share * alpha + margin(rate), (n, alpha)
        assert not sharp or rate.mean() >= share * alpha - 1 / (n + 1) - margin(rate), (n, alpha)


@pytest.mark.parametrize("method", METHODS)
def test_mondrian_is_valid_and_sharp_at_each_level(spark, method):
    assert_marginal(true_misses(spark, alpha=[0.2, 0.1, 0.05], **METHODS[method]), sharp=True)


def test_the_suite_fails_when_the_rank_is_one_too_low(spark, monkeypatch):
    rank = ranking._rank
    monkeypatch.setattr(ranking, "_rank", lambda rule: rank(rule) - 1)
    trials = true_misses(spark)
    for n in SIZES[1:]:
        with pytest.raises(AssertionError):
            assert_marginal(trials[trials.n == n])
    with pytest.raises(AssertionError):
        assert_confident(true_misses(spark, delta=0.1), 0.1)


def test_ties_only_raise_coverage(spark):
    assert_marginal(true_misses(spark, tied=True, engine="pandas_udf"))


@pytest.mark.parametrize(
    ("tails", "method"), [("equal", "cqr"), ("upper", "normalized"), ("lower", "absolute")]
)
def test_each_tail_keeps_its_share(spark, tails, method):
    trials = true_misses(spark, tails=tails, engine="pandas_udf", **METHODS[method])
    shares = {"equal": (0.5, 0.5), "upper": (0, 1), "lower": (1, 0)}[tails]
    for column, share in zip(("below", "above"), shares, strict=True):
        assert_marginal(trials, column, share, sharp=True)


def assert_confident(trials, delta):
    for _, group in trials.groupby(["n", "alpha"]):
        failed = (group.miss > group.alpha).astype(float)
        assert failed.mean() <= delta + margin(failed)


@pytest.mark.parametrize(("tails", "method"), [("symmetric", "normalized"), ("equal", "cqr")])
def test_delta_bounds_the_share_of_unlucky_calibrations(spark, tails, method):
    trials = true_misses(spark, alpha=[0.1, 0.2], delta=0.1, tails=tails, **METHODS[method])
    assert_confident(trials, 0.1)
    assert (trials[trials.n == 59].miss > 0).all()


@pytest.mark.parametrize("method", METHODS)
def test_overlapping_groups_each_keep_the_promise(spark, method):
    random = np.random.default_rng(1)

    def draw(rows_per_trial):
        rows = trial_rows(random, np.repeat(np.arange(TRIALS), rows_per_trial))
        rows["old"] = random.random(len(rows)) < 0.4
        rows["north"] = random.random(len(rows)) < 0.3
        rows["y"] = (rows.y * (1 + 2 * rows.old) * (1 + 4 * rows.north)).clip(-1)
        return spark.createDataFrame(rows)

    groups = {"group_by": ["trial", "old"], "also_protect": [["trial", "north"]]}
    calibration = calibrate(draw(48), spec(**groups, bounds=[-1, None], **METHODS[method]))
    scored = calibration.transform(draw(20)).toPandas()
    scored["miss"] = ~scored.y.between(scored.interval_lower, scored.interval_upper)
    for name, value in itertools.product(("old", "north"), (True, False)):
        rates = scored[scored[name] == value].groupby("trial").miss.mean()
        assert 0 < rates.mean() <= 0.1 + margin(rates)


def test_pooled_rows_keep_the_promise_by_enumeration(spark):
    """Under exchangeability each row is the new one equally often, so try each in turn."""
    # A pool of only n < t would miss all four rows of the group at the limit.
    rows = labelled(
        {"at limit": [50, 60, 70, 80], "large": [0] * 5, "a": [1, 2], "b": [3], "c": [4]}
    )
    settings = spec(alpha=0.25, group_by="g", small_groups="pool", min_group_size=4)
    missed = []
    for held_out in rows.index[rows.g != "large"]:
        calibration = calibrate(spark.createDataFrame(rows.drop(held_out)), settings)
        row = calibration.transform(spark.createDataFrame(rows.loc[[held_out]])).first()
        assert row.interval_status == "pooled"
        missed.append(row.y > row.interval_upper)
    assert sum(missed) == 0.25 * len(missed)


@pytest.mark.parametrize(("method", "tails"), [("absolute", "symmetric"), ("cqr", "equal")])
def test_pooled_rows_keep_the_promise_over_many_rare_groups(spark, method, tails):
    random = np.random.default_rng(2)

    def draw():
        group = random.zipf(1.2, 150_000) % 20_000
        rows = trial_rows(random, group)
        return spark.createDataFrame(rows.assign(y=rows.y * np.log(2 + group)))

    settings = spec(group_by="trial", small_groups="pool", tails=tails, **METHODS[method])
    scored = calibrate(draw(), settings).transform(draw())
    covered = F.expr("int(y BETWEEN interval_lower AND interval_upper)")
    found = {
        r[0]: r[1:]
        for r in scored.groupBy("interval_status").agg(F.avg(covered), F.count("*")).collect()
    }
    assert set(found) == {"ok", "pooled"}
    coverage, rows = found["pooled"]
    assert rows > 10 * TRIALS
    assert coverage == pytest.approx(0.9, abs=4 * np.sqrt(2 * 0.09 / rows))
