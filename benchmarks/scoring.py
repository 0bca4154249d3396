"""Scoring and evaluation against crepes, MAPIE and plain groupBy."""

import warnings
from functools import partial

import duckdb
import joblib
import numpy as np
import pandas as pd
from crepes import ConformalRegressor
from lightgbm import LGBMRegressor
from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks import data, peers
from benchmarks.timing import fresh, show
from conformal_spark import Spec, calibrate

SPEC = Spec(label="y", prediction="pred", group_by=["g"])
SEGMENTS = ["region", "channel", "month"]
CALIBRATION_ROWS = 20_000
FIXED = ["*", "pred - 1 AS interval_lower", "pred + 1 AS interval_upper"]


def _writer(name, make):
    def write():
        path = fresh(name)
        make().write.parquet(path)
        return path

    return write


def _assert_same_intervals(ours, theirs, rows):
    matched, gap = duckdb.execute(
        "SELECT count(*), max(abs(a.interval_lower - b.interval_lower)"
        " + abs(a.interval_upper - b.interval_upper))"
        " FROM read_parquet(?) a JOIN read_parquet(?) b USING (id)",
        [f"{ours}/*.parquet", f"{theirs}/*.parquet"],
    ).fetchone()
    assert matched == rows and gap < 1e-9, (matched, gap)


def narrow(bench):
    _columns_race(bench, ["id", "g", "pred"])


def wide(bench):
    _columns_race(bench, ["id", "g", "pred", *SEGMENTS])


def _columns_race(bench, carried):
    size = bench.rows // 4
    rows = bench.spark.read.parquet(data.table(data.skewed, size, bench.seed)).select(carried)
    held_out = pd.read_parquet(data.table(data.skewed, CALIBRATION_ROWS, bench.seed + 1))
    # Where 0.9 (n + 1) is whole crepes takes one rank too many, so avoid those sizes.
    place = held_out.groupby("g").cumcount()
    held_out = held_out[place < held_out.groupby("g")["g"].transform("size") // 10 * 10]
    codes, names = pd.factorize(held_out["g"])
    crepes = ConformalRegressor().fit((held_out["y"] - held_out["pred"]).to_numpy(), bins=codes)
    calibration = calibrate(bench.spark.createDataFrame(held_out), SPEC)
    theirs = peers.crepes_intervals(rows, crepes, list(names))
    results = bench.race(
        ours=_writer("ours", lambda: calibration.transform(rows)),
        crepes=_writer("crepes", lambda: peers.tagged(theirs)),
        **{"crepes, bounds only": _writer("bare", lambda: theirs)},
        copy=_writer("copy", lambda: rows),
        **{"writing pred +- 1": _writer("floor", lambda: peers.tagged(rows.selectExpr(*FIXED)))},
    )
    _assert_same_intervals(results["ours"].answer, results["crepes"].answer, size)
    title = f"score {size:,} rows of {len(carried)} columns"
    show(title, results, "crepes", 2.5)
    show(title, results, "crepes, bounds only")
    show(title, results, "copy", at_most=1.3)
    show(title, results, "writing pred +- 1")


def _boosting(**loss):
    return HistGradientBoostingRegressor(early_stopping=False, random_state=0, **loss)


def _split_conformal(models):
    return SplitConformalRegressor(models["prediction"], confidence_level=0.9, prefit=True)


def _model_race(bench, title, losses, conformalizer, method, learner=_boosting, **options):
    size, features = bench.rows // 10, data.FEATURES
    training, held_out = (
        pd.read_parquet(data.table(data.featured, CALIBRATION_ROWS, bench.seed + offset))
        for offset in (1, 2)
    )
    models, roles = {}, {}
    for role, loss in losses.items():
        models[role] = learner(**loss)
        roles[role] = {"model": str(data.FOLDER / f"{role}.joblib")}
        joblib.dump(models[role].fit(training[features], training["y"]), roles[role]["model"])
    with warnings.catch_warnings(action="ignore"):  # MAPIE drops the feature names.
        mapie = conformalizer(models).conformalize(held_out[features], held_out["y"])
    spec = Spec(label="y", method=method, **roles)
    calibration = calibrate(bench.spark.createDataFrame(held_out), spec)
    rows = bench.spark.read.parquet(data.table(data.featured, size, bench.seed)).drop("y")
    theirs = peers.tagged(peers.mapie_intervals(rows, mapie, features, **options))
    predicted = [f"model_{role}" for role in roles]
    results = bench.race(
        ours=_writer("ours", lambda: calibration.transform(rows).drop(*predicted)),
        MAPIE=_writer("mapie", lambda: theirs),
    )
    _assert_same_intervals(results["ours"].answer, results["MAPIE"].answer, size)
    show(f"score {size:,} rows, {title}", results, "MAPIE", 2.5)


def model(bench):
    _model_race(bench, "one boosted model", {"prediction": {}}, _split_conformal, "absolute")


def lightgbm(bench):
    learner = partial(LGBMRegressor, n_jobs=1, verbose=-1, random_state=0)
    _model_race(bench, "LightGBM", {"prediction": {}}, _split_conformal, "absolute", learner)


def cqr(bench):
    def conformalizer(models):
        # MAPIE wants a median model too. A constant keeps that from counting against it.
        median = DummyRegressor().fit(np.zeros((1, len(data.FEATURES))), [0.0])
        fitted = [models["low"], models["high"], median]
        return ConformalizedQuantileRegressor(fitted, confidence_level=0.9, prefit=True)

    losses = {r: {"loss": "quantile", "quantile": q} for r, q in (("low", 0.05), ("high", 0.95))}
    _model_race(bench, "CQR, two models", losses, conformalizer, "cqr", symmetric_correction=True)


def evaluate(bench):
    rows = bench.spark.read.parquet(data.table(data.skewed, bench.rows, bench.seed))
    held_out = bench.spark.read.parquet(data.table(data.skewed, CALIBRATION_ROWS, bench.seed + 1))
    calibration = calibrate(held_out, SPEC.replace(segments=SEGMENTS))
    intervals = peers.joined_intervals(rows, peers.sort_array(held_out, ["g"]).localCheckpoint())
    groupings = [[name] for name in ("g", *SEGMENTS)]
    results = bench.race(
        ours=lambda: calibration.evaluate(rows).where("grouping != 'overall'").collect(),
        groupBy=lambda: peers.coverage_by_group_by(intervals, groupings).collect(),
    )
    ours, theirs = ({r.segment: (r.n, r.n_covered) for r in x.answer} for x in results.values())
    assert ours == theirs
    show("evaluate, 4 groupings", results, "groupBy", 2)
