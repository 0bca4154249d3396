"""Whole numbers, bins, a learned scale, and a band for each alpha."""

import math

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.linear_model import LinearRegression

from conformal_spark import ConformalError, Predictor, calibrate
from tests import engines
from tests.support import by_segment, ends, exact_threshold, labelled, noisy, spec, stored

LEARNED = {"scale": {"learn_from": ["g", "x"]}, "group_by": "size"}


def test_whole_numbers_round_inward(spark):
    rows = spark.createDataFrame(labelled({"a": [0] * 19}))
    cqr = {"method": "cqr", "low": "pred", "high": "high", "whole_numbers": True}
    calibration = calibrate(rows.selectExpr("*", "0D AS high"), spec(**cqr))
    new = spark.createDataFrame([(1.2, 4.7), (1.2, 1.7), (-3.0, 3.0)], "pred double, high double")
    found = [ends(row) for row in calibration.transform(new).collect()]
    assert found == [(2, 4, "ok"), (1, 1, "empty"), (-3, 3, "ok")]
    with pytest.raises(ConformalError, match="fractional value"):
        calibrate(rows.selectExpr("pred", "0D AS high", "0.5D AS y"), spec(**cqr))


@pytest.mark.parametrize("kind", ["double", "float"])
def test_each_edge_opens_a_bin(spark, kind):
    values = [-math.inf, 0.6, 0.7, 17.5, 18.0, None, math.nan]
    rows = spark.createDataFrame(
        [(x, 0.0, 0.0) for x in values], f"x {kind}, y double, pred double"
    )
    settings = spec(bins={"b": {"of": "x", "edges": [0.7, 18]}}, group_by="b")
    found = [row.b for row in calibrate(rows, settings).transform(rows).collect()]
    assert found == ["<0.7", "<0.7", "0.7 to <18", "0.7 to <18", ">=18", None, None]


def test_equal_values_share_a_learned_bin(spark):
    rows = noisy(3000, 0).assign(x=lambda table: (table.id % 10 - 6).clip(0))
    settings = spec(bins={"b": {"of": "x", "count": 10}}, group_by="b")
    sizes = by_segment(calibrate(spark.createDataFrame(rows), settings).thresholds, "n")
    assert set(sizes) <= {"<1", "1 to <2", "2 to <3", ">=3", "1 to <3", ">=2"}
    assert sizes["<1"] == pytest.approx(0.9 * 2100, rel=0.03)


def test_learned_edges_are_short_and_hold_in_either_precision(spark):
    rows = spark.range(2000).selectExpr("float((id % 8) / 10) AS x", "0D AS pred", "0D AS y")
    settings = spec(bins={"b": {"of": "x", "count": 40}}, group_by="b")
    calibration = calibrate(rows, settings)
    assert calibration.spec.bins["b"].cuts == (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
    as_typed = rows.withColumn("x", rows.x.cast("string").cast("double"))
    first, second = (calibration.transform(one).toPandas().b for one in (rows, as_typed))
    assert list(first) == list(second)
    assert first.nunique() == 8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bins": {"b": {"of": "y", "count": 3}}}, "the label"),
        ({"bins": {"b": {"of": "x"}}}, "either `edges` or `count`"),
        ({"bins": {"b": {"of": "x", "edges": [2, 1]}}}, "must rise"),
        ({"bins": {"of": {"of": "x", "edge": [1]}}}, "Did you mean 'edges'"),
        ({"bins": {"b": {"of": "x", "count": 2}}, "features": ["b"]}, "only group rows"),
        ({"scale": {"learn_from": ["Y"]}}, "the label"),
        ({"prediction": {"learn_from": ["x"]}}, "only `scale`"),
        ({"method": "cqr", "low": ["a", "b"], "high": "c"}, "one for each alpha"),
    ],
)
def test_settings_that_are_refused(settings, message):
    with pytest.raises(ConformalError, match=message):
        spec(**settings)


def test_what_is_learned_does_not_depend_on_order_or_partitions(spark):
    rows = spark.createDataFrame(pd.concat([noisy(500, 0).round()] * 3))
    settings = spec(**LEARNED, bins={"size": {"of": "model_scale", "count": 2}})
    first, second = (calibrate(one, settings) for one in (rows, rows.orderBy("y").repartition(5)))
    assert (first.id, first.spec) == (second.id, second.spec)


def test_copies_of_a_row_are_set_aside_one_by_one(spark):
    rows = spark.range(200_000).selectExpr("id % 2 AS g", "1D AS x", "0D AS pred", "1D AS y")
    settings = spec(bins={"b": {"of": "x", "count": 2}}, segments="b", group_by="g")
    sizes = by_segment(calibrate(rows, settings).thresholds, "n")
    assert sizes == pytest.approx({"0": 90_000, "1": 90_000}, rel=0.01)


def test_the_job_stores_what_it_learned(cli, source, tmp_path):
    new = noisy(2000, 1)
    inputs = {"calibration": source("cal", noisy(3000, 0)), "scoring": source("new", new)}
    bins = {"size": {"of": "pred", "count": 3}}
    settings = LEARNED | {"bins": bins, "inputs": inputs | {"evaluation": inputs["scoring"]}}
    cli("calibrate", **settings).assert_exit(0, "set aside")
    for step in ("score", "evaluate"):
        cli(step, **settings).assert_exit(0)
    issued = stored(tmp_path / "out", "intervals").sort_values("id")
    scales = issued.groupby("g").model_scale.mean()
    assert scales["b"] / scales["a"] == pytest.approx(3, rel=0.2)
    assert set(stored(tmp_path / "out", "runs").query("step == 'calibrate'").n_rows) == {3000}
    cli("export", "--to", tmp_path / "cal.json", **settings).assert_exit(0)
    served = Predictor.load(tmp_path / "cal.json").predict(new)
    np.testing.assert_array_equal(served.interval_upper, issued.interval_upper)
    assert list(served["size"]) == list(issued["size"])
    for change in ("bins.size.count=4", "scale.learn_from=[x]", "bins.size.of=x"):
        cli("score", "--set", change, **settings).assert_refused("contradicts")


@pytest.mark.parametrize(
    ("change", "message"),
    [({}, None), ({"b": "B"}, "an unseen or rare value"), ({"a": None}, "no value")],
)
def test_renamed_values_of_a_text_feature_fail_the_gate(cli, source, change, message):
    def rows(seed):
        # Neither many rare values nor a new day is a change.
        codes = np.random.default_rng(seed).integers(0, 900, 3000).astype(str)
        return noisy(3000, seed).assign(code=codes, day=f"2026-03-0{seed + 1}")

    inputs = {"calibration": source("cal", rows(0))}
    inputs["scoring"] = source("new", rows(1).replace({"g": change}))
    settings = {"scale": {"learn_from": ["code", "day", "g"]}, "inputs": inputs}
    cli("calibrate", **settings).assert_exit(0)
    done = cli("score", **settings)
    done.assert_exit(*((3, "feature 'g'", message) if message else [0]))
    cli("score", **settings, gate={"max_unfamiliar_share": 0.6}).assert_exit(0)


def test_bins_and_a_scale_of_a_models_predictions(spark, tmp_path):
    rows, new = noisy(3000, 0), noisy(200, 1).drop(columns="pred")
    model = LinearRegression().fit(rows[["x"]], rows.pred)
    bins = {"size": {"of": "model_prediction", "edges": [0]}}
    for settings in (LEARNED | {"bins": bins}, {"scale": LEARNED["scale"]}):
        calibration = calibrate(spark.createDataFrame(rows), spec(prediction=model, **settings))
        scored = calibration.transform(spark.createDataFrame(new))
        predict = engines.predictor_of(calibration, tmp_path).predict
        expected = engines.of_spark(scored)
        assert engines.bits(predict(new).to_dict("records")) == expected
        assert engines.bits(map(predict, new.to_dict("records"))) == expected
        assert set(scored.toPandas().interval_status) == {"ok"}


def test_each_alpha_has_its_own_band_and_the_levels_nest(spark):
    rows = noisy(500, 0).eval("lo90 = pred - 3").eval("hi90 = pred + 3").eval("hi80 = pred + x * x")
    settings = spec(method="cqr", alpha=[0.2, 0.1], low=["pred", "lo90"], high=["hi80", "hi90"])
    frame = spark.createDataFrame(rows)
    found = calibrate(frame, settings).transform(frame).toPandas()
    q80 = exact_threshold(np.maximum(rows.pred - rows.y, rows.y - rows.hi80), 0.2)
    q90 = exact_threshold(np.maximum(rows.lo90 - rows.y, rows.y - rows.hi90), 0.1)
    np.testing.assert_allclose(found.interval_upper_80, rows.hi80 + q80)
    np.testing.assert_allclose(
        found.interval_upper_90, np.maximum(rows.hi90 + q90, rows.hi80 + q80)
    )
    assert (rows.hi80 + q80 > rows.hi90 + q90).any()


def test_compare_ends_with_config_lines_that_give_its_best_variant(cli, source, tmp_path):
    fit_on, new = (noisy(3000, seed, (1, 9)).round({"y": 0}) for seed in (0, 1))
    inputs = {"calibration": source("cal", fit_on), "evaluation": source("new", new)}
    done = cli("compare", inputs=inputs, discover=["g", "x"])
    done.assert_exit(0, "5 bins of pred", "whole numbers", "fresh calibration rows")
    chosen = yaml.safe_load(done.out.strip().rpartition("\n\n")[2])
    assert chosen["scale"] == {"learn_from": ["g", "x"]}
    cli("run", inputs=inputs, **chosen).assert_exit(0)
    rows = [line for line in done.out.splitlines() if line.startswith(("  absolute", "  learned"))]
    [score] = stored(tmp_path / "out", "coverage").interval_score
    assert score == pytest.approx(min(float(row.split()[-2]) for row in rows), rel=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {
            "method": "cqr",
            "prediction": None,
            "alpha": [0.1, 0.2],
            "low": "pred",
            "high": ["pred", "far"],
        },
        LEARNED | {"bins": {"size": {"of": "model_scale", "count": 2}}},
        {"group_by": "g"},
    ],
)
def test_compare_gives_the_figures_of_the_config_that_it_prints(cli, source, tmp_path, settings):
    fit_on, new = (noisy(3000, seed, (1, 9)).eval("far = pred + 20 * x * x") for seed in (0, 1))
    new.loc[0, "g"] = "unseen"
    inputs = {"calibration": source("cal", fit_on), "evaluation": source("new", new)}
    done = cli("compare", inputs=inputs, **settings)
    done.assert_exit(0)
    out = done.out
    chosen = yaml.safe_load(out.strip().rpartition("\n\n")[2])
    cli("run", inputs=inputs, **settings | chosen).assert_exit(0)
    coverage = stored(tmp_path / "out", "coverage").query("grouping == 'overall' and alpha == 0.1")
    rows = [line for line in out.splitlines() if "%" in line and line.startswith("  ")]
    best = min(float(row.split()[-2]) for row in rows)
    assert list(coverage.interval_score) == [pytest.approx(best, rel=1e-3)]
