"""Calibration against the fastest exact peer for each shape of data."""

from functools import partial

import pandas as pd

from benchmarks import data, peers
from benchmarks.timing import fresh, show
from conformal_spark import Spec, calibrate

SPEC = Spec(label="y", prediction="pred", group_by=["g"])
AUDITION_ROWS = 1_000_000


def _written(frame, name):
    path = fresh(name)
    frame.write.parquet(path)
    return path


def _ours(rows, spec):
    return _written(calibrate(rows, spec).thresholds, "ours")


def _peer(peer, rows, keys):
    return _written(peer(rows, keys), peer.__name__)


def _assert_same(ours, theirs, keys):
    ours, theirs = pd.read_parquet(ours, columns=["segment", "threshold"]), pd.read_parquet(theirs)
    segments = theirs["g"].astype(str) if keys else ["overall"]
    expected = dict(zip(segments, theirs["q"], strict=True))
    assert dict(zip(ours["segment"], ours["threshold"], strict=True)) == expected


def _shape(bench, title, shape, keys, target, approximate_target=None):
    def contenders(size, ways):
        rows = bench.spark.read.parquet(data.table(shape, size, bench.seed))
        theirs = {peer.__name__: partial(_peer, peer, rows, keys) for peer in ways}
        return {"ours": partial(_ours, rows, SPEC.replace(group_by=keys)), **theirs}

    # The slowest peers would take an hour at full size, so a small round picks the finalists.
    # Time per row grows with size for all but applyInPandas, which is given more room.
    audition = bench.race(1, **contenders(min(AUDITION_ROWS, bench.rows // 10), peers.EXACT))
    times = {peer: audition[peer.__name__].seconds for peer in peers.EXACT}
    room = {peers.apply_in_pandas: 3}
    finalists = [p for p in peers.EXACT if times[p] <= room.get(p, 1.2) * min(times.values())]
    inexact = [peers.percentile_approx] if approximate_target else []
    first = bench.race(1, **contenders(bench.rows, finalists))
    for peer in finalists:
        _assert_same(first["ours"].answer, first[peer.__name__].answer, keys)
    best = min(finalists, key=lambda peer: first[peer.__name__].seconds)
    results, fastest = first, best.__name__
    if bench.repeats > 1 or inexact:
        # The first round doubles as the warm-up.
        results = bench.race(**contenders(bench.rows, [best, *inexact]))
    show(f"calibrate, {title}", results, fastest, target)
    if approximate_target:
        show(f"calibrate, {title}", results, "percentile_approx", approximate_target)


def skewed(bench):
    _shape(bench, "5 skewed groups, string keys", data.skewed, ["g"], 4, 2)


def coded(bench):
    _shape(bench, "5 skewed groups, integer keys", data.coded, ["g"], 4, 2)


def marginal(bench):
    _shape(bench, "no groups", data.skewed, [], 4, 2)


def flights(bench):
    _shape(bench, "flights by carrier", data.flights, ["g"], None)


def zipf(bench):
    _shape(bench, "1,000 Zipf groups", data.zipf, ["g"], 3)


def giant(bench):
    _shape(bench, f"{bench.rows // 40:,} groups, one half the rows", data.giant, ["g"], 1.5)


def even(bench):
    _shape(bench, f"{bench.rows // 200:,} even groups", data.even, ["g"], 0.9)


def alphas(bench):
    rows = bench.spark.read.parquet(data.table(data.skewed, bench.rows, bench.seed))
    three = partial(_ours, rows, SPEC.replace(alpha=[0.2, 0.1, 0.05]))
    three()  # The first case warms up the JVM.
    results = bench.race(ours=three, **{"one alpha": partial(_ours, rows, SPEC)})
    show("calibrate, three alphas", results, "one alpha", at_most=1.5)
