"""Every selection route gives the value that a NumPy sort gives, bit for bit."""

import itertools
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pyspark.sql import functions as F

from conformal_spark.errors import ConformalError, executor_errors
from conformal_spark.rules.rank import RankRule
from conformal_spark.selection import narrowing, quantiles
from conformal_spark.selection.quantiles import Limits, order_statistics
from tests.support import exact_threshold

ALPHAS = ("0.1", "0.45", "0.02")
RULES = [RankRule(Decimal(alpha)) for alpha in ALPHAS]
# The limits, the groups of two rows to add, and the steps that the route must take.
ROUTES = {
    "small input": (Limits(), 0, set()),
    "narrow": (Limits(400, 10**6), 0, {"narrow_and_sort"}),
    "narrow again": (Limits(400, 20), 0, {"narrow_and_sort", "_split"}),
    "sort": (Limits(400, 10**6), 2000, {"_shuffle_and_sort"}),
    "narrow some, sort the rest": (
        Limits(400, 100),
        2000,
        {"narrow_and_sort", "_split", "_shuffle_and_sort"},
    ),
}


def awkward_groups(random):
    n = 300
    return [
        -random.exponential(size=n),
        np.full(n, 7.25),
        random.integers(-2, 3, n).astype(float),
        10.0 ** random.uniform(-300, 300, n) * random.choice([-1, 1], n),
        1e15 + random.integers(0, 200, n) / 8,
        np.r_[np.zeros(n), 5e-324 * random.integers(1, 99, n), np.full(3, np.inf)],
        np.r_[np.full(n, np.nan), random.normal(size=n)],
        np.full(120, np.nan),
        random.normal(size=4000),
    ]


def assert_exact(spark, table, keys, limits):
    scores = spark.createDataFrame(table).withColumn("score", F.nanvl("score", F.lit(None)))
    found = order_statistics(scores, keys, RULES, limits).collect()
    groups = dict(iter(table.groupby("k")["score"])) if keys else {None: table["score"]}
    assert len(found) == len(groups) * len(RULES)
    for row in found:
        values = groups[row.k if keys else None].to_numpy()
        usable = values[~np.isnan(values)]
        assert (row.n, row.n_excluded) == (len(usable), len(values) - len(usable))
        assert row.threshold.hex() == float(exact_threshold(usable, ALPHAS[row.level])).hex()


@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=2, phases=[Phase.generate])
@given(
    drawn=st.lists(
        st.lists(st.floats(allow_nan=False), min_size=1, max_size=30), min_size=8, max_size=16
    ),
    seed=st.integers(0, 2**32),
)
def test_thresholds_equal_a_numpy_sort(spark, route, drawn, seed):
    limits, tiny_groups, expected_steps = ROUTES[route]
    random = np.random.default_rng(seed)
    groups = awkward_groups(random) + [np.tile(values, 5) + 0.0 for values in drawn]
    groups += list(random.normal(size=(tiny_groups, 2)))
    keys = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    table = pd.DataFrame({"k": keys, "score": np.concatenate(groups)}).sample(
        frac=1, random_state=0
    )
    steps = set()
    with pytest.MonkeyPatch.context() as patch:
        for module, name in (
            (quantiles, "narrow_and_sort"),
            (quantiles, "_shuffle_and_sort"),
            (narrowing, "_split"),
        ):
            step = getattr(module, name)
            patch.setattr(module, name, lambda *a, s=step: steps.add(s.__name__) or s(*a))
        assert_exact(spark, table, ["k"], limits)
    assert steps == expected_steps


@pytest.mark.parametrize("keys", [[], ["k"]])
def test_sorted_input_misleads_the_probe_but_not_the_answer(spark, keys):
    scores = np.sort(np.random.default_rng(1).lognormal(size=20_000, sigma=3))
    assert_exact(spark, pd.DataFrame({"k": scores > 1, "score": scores}), keys, Limits(100, 500))


@pytest.mark.parametrize("tiny_groups", [0, 3000])
def test_text_keys_with_nulls_stay_apart_though_their_hashes_agree(spark, tiny_groups):
    sizes = {("a", None): 3000, (None, "a"): 60, (None, None): 2000, ("b", None): 60}
    sizes |= {(None, "b"): 70} | {(str(i), "x"): 2 for i in range(tiny_groups)}
    random = np.random.default_rng(2)
    groups = {key: random.normal(size=size) for key, size in sizes.items()}
    data = [(*key, float(score)) for key, scores in groups.items() for score in scores]
    random.shuffle(data)
    scores = spark.createDataFrame(data, "u string, v string, score double")
    found = order_statistics(scores, ["u", "v"], RULES[:1], Limits(400, 5000)).collect()
    assert len(found) == len(groups)
    assert {(r.u, r.v): r.threshold for r in found} == {
        key: exact_threshold(values) for key, values in groups.items()
    }


def test_no_task_sorts_more_than_the_limit(spark, monkeypatch):
    sizes, rows_in = [], narrowing._rows_in

    def measured(*arguments):
        rows = rows_in(*arguments)
        sizes.append(rows.groupBy("target").count().agg(F.max("count")).first()[0])
        return rows

    monkeypatch.setattr(narrowing, "_rows_in", measured)
    cluster = spark.range(50_000).selectExpr("if(id < 200, id, 1e9D + id * 1e-6D) AS score")
    order_statistics(cluster, [], RULES[:1], Limits(100, 100)).collect()
    assert sizes[0] > 40_000 and sizes[-1] <= 100


@pytest.mark.parametrize("sort_rows", [10**6, 5])
def test_input_that_changes_between_reads_fails(spark, tmp_path, monkeypatch, sort_rows):
    versions, rows_in = itertools.count(), narrowing._rows_in

    def write():
        # The same size, so that Spark's file listing stays valid.
        values = np.random.default_rng(next(versions)).integers(10**5, 10**6, 20_000)
        (tmp_path / "scores.csv").write_text("\n".join(map(str, values)))

    write()
    scores = spark.read.csv(str(tmp_path / "scores.csv"), "score double")
    monkeypatch.setattr(narrowing, "_rows_in", lambda *arguments: write() or rows_in(*arguments))
    with pytest.raises(ConformalError, match="changed between two reads"), executor_errors():
        order_statistics(scores, [], RULES[:1], Limits(100, sort_rows)).collect()
