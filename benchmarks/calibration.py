"""Calibration against the fastest exact peer for each shape of data."""

from functools import partial

import pandas as pd

from benchmarks import data, peers
from benchmarks.timing import fresh, show
from conformal_spark import Spec, calibrate

SPEC = Spec(label="y", prediction="pred", group_by=["g"])
AUDITION_ROWS = 1_000_000
INEXACT = [(peers.percentile_approx, 2)]
TUNED = [(peers.sort_array_tuned, None)]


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


def _shape(bench, title, shape, keys, target, others=()):
    """`others` are more peers to show, each with its own target."""

    def contenders(size, ways):
        rows = bench.spark.read.parquet(data.table(shape, size, bench.seed))
        theirs = {peer.__name__: partial(_peer, peer, rows, keys) for peer in ways}
        return {"ours": partial(_ours, rows, SPEC.replace(group_by=keys)), **theirs}

    # The slowest peers would take an hour at full size, so a small round picks the finalists.
    # Time per row grows with size for all but applyInPandas, which is given more room.
    finalists = [peers.sort_array]
    if not bench.quick:
        audition = bench.race(1, **contenders(min(AUDITION_ROWS, bench.rows // 10), peers.EXACT))
        times = {peer: audition[peer.__name__].seconds for peer in peers.EXACT}
        room = {peers.apply_in_pandas: 3}
        finalists = [p for p in peers.EXACT if times[p] <= room.get(p, 1.2) * min(times.values())]
    first = bench.race(1, **contenders(bench.rows, finalists))
    for peer in finalists:
        _assert_same(first["ours"].answer, first[peer.__name__].answer, keys)
    best = min(finalists, key=lambda peer: first[peer.__name__].seconds)
    # The first round doubles as the warm-up.
    results = bench.race(**contenders(bench.rows, [best, *dict(others)]))
    for peer, goal in [(best, target), *others]:
        if peer is peers.sort_array_tuned:
            _assert_same(results["ours"].answer, results[peer.__name__].answer, keys)
        show(f"calibrate, {title}", results, peer.__name__, goal)


def skewed(bench):
    _shape(bench, "5 skewed groups, string keys", data.skewed, ["g"], 4, INEXACT)


def coded(bench):
    _shape(bench, "5 skewed groups, integer keys", data.coded, ["g"], 4, INEXACT)


def marginal(bench):
    _shape(bench, "no groups", data.skewed, [], 4, INEXACT)


def flights(bench):
    _shape(bench, "flights by carrier", data.flights, ["g"], None)


def zipf(bench):
    _shape(bench, "1,000 Zipf groups", data.zipf, ["g"], 3)


def giant(bench):
    _shape(bench, f"{bench.rows // 40:,} groups, one half the rows", data.giant, ["g"], 1.5, TUNED)


def even(bench):
    _shape(bench, f"{bench.rows // 200:,} even groups", data.even, ["g"], 0.9, TUNED)


def alphas(bench):
    rows = bench.spark.read.parquet(data.table(data.skewed, bench.rows, bench.seed))
    three = partial(_ours, rows, SPEC.replace(alpha=[0.2, 0.1, 0.05]))
    three()  # The first case warms up the JVM.
    results = bench.race(ours=three, **{"one alpha": partial(_ours, rows, SPEC)})
    show("calibrate, three alphas", results, "one alpha", at_most=1.5)
