"""Small inputs whose answers can be worked out by hand, through the API."""

import datetime
from decimal import Decimal

import pytest
from chispa import assert_df_equality
from pyspark.sql import functions as F

from conformal_spark import ConformalError, calibrate
from tests.support import INF, by_segment, ends, labelled, spec

ENGINES = pytest.mark.parametrize("engine", ["auto", "pandas_udf"])


@pytest.fixture(params=["constants", "join"])
def each_lookup(request, monkeypatch):
    if request.param == "join":
        monkeypatch.setattr("conformal_spark.thresholds.lookup.INLINE_ROWS", 0)


def up_to(n):
    return range(1, n + 1)


def test_threshold_is_an_order_statistic_at_the_exact_rank(spark):
    rows = spark.createDataFrame(labelled({str(n): up_to(n) for n in (8, 9, 10, 19, 99)}))
    table = calibrate(rows, spec(group_by="g", alpha=[0.1, 0.2, 0.05, 0.45])).thresholds
    found = {(r.segment, r.alpha): (r.threshold, r.status) for r in table.collect()}
    assert found["10", 0.1] == (10, "ok")
    assert [found["19", alpha][0] for alpha in (0.1, 0.2, 0.05)] == [18, 16, 19]
    assert found["9", 0.1] == (9, "ok")
    assert found["8", 0.1] == (INF, "small_group")
    assert found["99", 0.45] == (55, "ok")


@pytest.mark.parametrize("millions", [1, 3])
def test_millions_of_scores_in_one_group(spark, millions):
    n = millions * 1_000_000
    rows = spark.range(1, n + 1).selectExpr("id AS y", "0 AS pred")
    row = calibrate(rows, spec()).thresholds.first()
    assert (row.segment, row.n, row.threshold) == ("overall", n, millions * 900_000 + 1)


@ENGINES
def test_small_and_unseen_groups_are_unbounded(spark, engine):
    rows = spark.createDataFrame(labelled({"A": up_to(19), "B": up_to(3)}))
    new = spark.createDataFrame(labelled({"A": [0], "B": [0], "C": [0], None: [0]}))
    scored = calibrate(rows, spec(group_by="g", engine=engine)).transform(new)
    assert {row.g: ends(row) for row in scored.collect()} == {
        "A": (-18, 18, "ok"),
        "B": (-INF, INF, "small_group"),
        "C": (-INF, INF, "unseen_group"),
        None: (-INF, INF, "unseen_group"),
    }


def test_null_keys_are_groups_of_their_own(spark, each_lookup):
    keys = [("a", None), (None, "a"), ("a", "null")]
    data = [(*key, float(y * size), 0.0) for size, key in enumerate(keys, 1) for y in up_to(9)]
    rows = spark.createDataFrame(data, "u string, v string, y double, pred double")
    calibration = calibrate(rows, spec(group_by=["u", "v"]))
    expected = [({"u": u, "v": v}, 9.0 * size) for size, (u, v) in enumerate(keys, 1)]
    found = calibration.thresholds.select("group_key", "threshold").orderBy("threshold")
    assert [tuple(row) for row in found.collect()] == expected
    uppers = {(r.u, r.v): ends(r)[1] for r in calibration.transform(rows).collect()}
    assert uppers == dict(zip(keys, (9, 18, 27), strict=True))
    assert [r.n for r in calibration.evaluate(rows).where("grouping = 'u,v'").collect()] == [9] * 3


def test_keys_match_byte_for_byte(spark, each_lookup):
    keys = [b"", b"K\xf6ln", b"K\xe4ln", "K\ufffdln".encode(), b"it's \\ ${x}", b"a", b"A", b"a "]
    data = [(key, size, y * size, 0) for size, key in enumerate(keys, 1) for y in up_to(9)]
    rows = spark.createDataFrame(data, "g binary, size int, y int, pred int")
    rows = rows.withColumn("g", F.col("g").cast("string"))
    scored = calibrate(rows, spec(group_by="g")).transform(rows).drop("g")
    assert {(r.size, ends(r)[1]) for r in scored.collect()} == {(s, 9 * s) for s in up_to(8)}


def test_unusable_rows_are_left_out_and_counted(spark):
    rows = spark.range(1, 21).selectExpr("if(id = 20, double('nan'), id) AS y", "0 AS pred")
    assert_df_equality(
        calibrate(rows, spec(max_invalid_share=0.1)).thresholds.select(
            "threshold", "n", "n_excluded"
        ),
        spark.createDataFrame([(18.0, 19, 1)], "threshold double, n long, n_excluded long"),
        ignore_nullable=True,
    )
    with pytest.raises(ConformalError, match=r"1 of 20 .*max_invalid_share"):
        calibrate(rows, spec(max_invalid_share=0.04))


@ENGINES
def test_bounds_are_rounded_outward(spark, engine):
    assert 0.2 + (0.9 - 0.2) < 0.9
    rows = spark.range(19).selectExpr("0.9D AS y", "0.2D AS pred")
    assert calibrate(rows, spec(engine=engine)).evaluate(rows.limit(1)).first().n_covered == 1


@ENGINES
def test_a_negative_threshold_can_close_the_band(spark, engine):
    rows = spark.range(19).selectExpr("5 AS y", "0 AS lo", "10 AS hi")
    calibration = calibrate(rows, spec(method="cqr", low="lo", high="hi", engine=engine))
    new = spark.createDataFrame([(4, 6), (0, 20)], "lo int, hi int")
    found = {row.lo: ends(row) for row in calibration.transform(new).collect()}
    assert found == {4: (5, 5, "empty"), 0: (5, 15, "ok")}


@ENGINES
def test_unusable_scales_keep_their_row(spark, engine):
    rows = spark.range(1, 20).selectExpr("id AS y", "0 AS pred", "2 AS s")
    new = spark.sql(
        "SELECT 0 AS pred, explode(array(0D, -1D, NULL, double('nan'), double('inf'), 1D)) s"
    )
    scored = calibrate(rows, spec(method="normalized", scale="s", engine=engine)).transform(new)
    assert [ends(r) for r in scored.collect()] == [(None, None, "invalid_input")] * 5 + [
        (-9, 9, "ok")
    ]


def test_an_unbounded_interval_covers_but_has_no_width(spark):
    calibration = calibrate(spark.createDataFrame(labelled({"A": up_to(19)})), spec(group_by="g"))
    new = spark.createDataFrame(labelled({"A": [20, float("nan")], "B": [1e9]}))
    row = by_segment(calibration.evaluate(new))["overall"]
    assert (row.coverage, row.n, row.n_unbounded, row.n_above, row.n_unlabelled) == (
        0.5,
        2,
        1,
        1,
        1,
    )
    assert (row.mean_width, row.interval_score) == pytest.approx((36, 36 + 20 * 2))


@ENGINES
@pytest.mark.parametrize(("tails", "expected"), [("upper", (-INF, 3)), ("lower", (-3, INF))])
def test_one_tail(spark, engine, tails, expected):
    rows = spark.range(-4, 5).selectExpr("id AS y", "0 AS pred")
    scored = calibrate(rows, spec(alpha=0.2, tails=tails, engine=engine)).transform(rows)
    assert ends(scored.first()) == (*expected, "ok")


def test_equal_tails_with_cqr(spark):
    rows = spark.range(1, 10).selectExpr("if(id = 9, 13, id) AS y", "0 AS lo", "10 AS hi")
    calibration = calibrate(rows, spec(method="cqr", low="lo", high="hi", alpha=0.2, tails="equal"))
    assert ends(calibration.transform(rows).first()) == (1, 13, "ok")


def test_equal_tails_need_twice_the_rows(spark):
    rows = spark.createDataFrame(labelled({"18": up_to(18), "19": up_to(19)}))
    scored = calibrate(rows, spec(group_by="g", tails="equal")).transform(rows)
    found = {row.g: ends(row) for row in scored.collect()}
    assert found == {"18": (-INF, INF, "small_group"), "19": (1, 19, "ok")}


def test_delta_raises_the_rank(spark):
    rows = spark.createDataFrame(labelled({str(n): up_to(n) for n in (28, 29, 100, 1000)}))
    ranks = by_segment(calibrate(rows, spec(group_by="g", delta=0.05)).thresholds, "rank")
    assert ranks == {"28": None, "29": 29, "100": 96, "1000": 916}


@ENGINES
def test_a_row_takes_the_largest_threshold_of_its_groups(spark, engine):
    cells = [("young", "south", 2)] * 100 + [("young", "west", 3)] * 100
    cells += [("old", "north", 5)] * 100 + [("old", "east", 9)] * 100
    rows = spark.createDataFrame(cells, "age string, region string, y int").withColumn(
        "pred", F.lit(0)
    )
    calibration = calibrate(rows, spec(group_by="age", also_protect=["region"], engine=engine))
    new = spark.createDataFrame(
        [("young", "north", 0), ("old", "south", 0), ("young", "south", 0), ("old", "moon", 0)],
        "age string, region string, pred int",
    )
    assert {(r.age, r.region): ends(r)[1:] for r in calibration.transform(new).collect()} == {
        ("young", "north"): (5, "ok"),
        ("old", "south"): (9, "ok"),
        ("young", "south"): (3, "ok"),
        ("old", "moon"): (INF, "unseen_group"),
    }


def test_the_cost_of_protection_is_measured(spark):
    rows = spark.range(100).selectExpr("id < 10 AS rare", "if(id < 10, 11, 1) AS y", "0 AS pred")
    calibration = calibrate(rows, spec(alpha=0.2, also_protect=["rare"]))
    assert calibration._fitted.widths.protection_ratio == pytest.approx(0.9 * 1 + 0.1 * 11)


def test_verdicts_allow_for_calibration_noise(spark):
    calibration = calibrate(spark.range(1, 101).selectExpr("id AS y", "0 AS pred"), spec())
    for covered, p_value, verdict in ((860, 0.104, "ok"), (740, 3.6e-5, "under")):
        row = calibration.evaluate(
            spark.range(1000).selectExpr(f"if(id < {covered}, 0, 999) y", "0 pred")
        ).first()
        assert (row.p_value, row.verdict) == (pytest.approx(p_value, rel=0.02), verdict)


def test_the_default_tolerance_shrinks_with_alpha(spark):
    rows = spark.range(1, 40_001).selectExpr("id AS y", "0 AS pred")
    calibration = calibrate(rows, spec(alpha=0.001))
    eight_times_the_misses = rows.selectExpr("y + 280 AS y", "pred")
    assert calibration.evaluate(eight_times_the_misses).first().verdict == "under"
    assert calibration.evaluate(eight_times_the_misses, tolerance=0.01).first().verdict == "ok"


def test_each_threshold_says_how_stable_it_is(spark):
    row = calibrate(spark.range(12).selectExpr("id AS y", "0 AS pred"), spec()).thresholds.first()
    assert (row.coverage_p05, row.coverage_p95) == pytest.approx(
        (0.05 ** (1 / 12), 0.95 ** (1 / 12))
    )


@ENGINES
def test_bounds_clip_and_levels_get_suffixes(spark, engine):
    rows = spark.createDataFrame(labelled({"A": up_to(19)}))
    settings = spec(alpha=[0.2, 0.025], bounds=[0, 50], engine=engine, keep=["G"])
    row = calibrate(rows, settings).transform(rows).first()
    assert (ends(row, "_80"), ends(row, "_97_5")) == ((0, 16, "ok"), (0, 50, "small_group"))
    assert "g" in row and "y" not in row


def test_labels_outside_the_bounds_are_refused(spark):
    rows = spark.createDataFrame(labelled({"A": up_to(19)}))
    with pytest.raises(ConformalError, match="'y' has a value outside bounds"):
        calibrate(rows, spec(bounds=[0, 18.5]))


def test_pool_includes_groups_at_the_limit_but_serves_only_smaller_ones(spark):
    groups = {"large": [1000] * 10, "limit": [7] * 9, "rare": [1, 2], "rarer": [3]}
    calibration = calibrate(
        spark.createDataFrame(labelled(groups)), spec(group_by="g", small_groups="pool")
    )
    assert by_segment(calibration.thresholds, "n")["(pooled)"] == 12
    new = spark.createDataFrame(labelled({name: [0] for name in [*groups, "new"]}))
    assert {row.g: ends(row)[1:] for row in calibration.transform(new).collect()} == {
        "large": (1000, "ok"),
        "limit": (7, "ok"),
        **dict.fromkeys(["rare", "rarer", "new"], (7, "pooled")),
    }
    coverage = by_segment(calibration.evaluate(new))
    assert (coverage["(pooled)"].n, coverage["(pooled)"].guaranteed) == (3, True)
    assert (coverage["rare"].guaranteed, coverage["limit"].guaranteed) == (False, True)


def test_failing_on_small_groups_names_them(spark):
    rows = spark.createDataFrame(labelled({"A": up_to(30), "B": up_to(12)}))
    with pytest.raises(ConformalError, match="g = B needs 8 more"):
        calibrate(rows, spec(group_by="g", small_groups="fail", min_group_size=20))


def test_key_types_awkward_names_and_narrow_numbers(spark, each_lookup):
    day = datetime.date(2026, 3, 1)
    schema = "`a.b` long, `Größe x` boolean, `it's` date, Y decimal(5, 2), pred float"
    data = [(key, True, day, Decimal(y), 0.5) for key in (44, 300, None) for y in up_to(9)]
    settings = spec(group_by=["A.B", "größe x", "it's"])
    calibration = calibrate(spark.createDataFrame(data, schema), settings)
    # 300 does not fit a byte: it must neither wrap to 44 nor become null.
    new = spark.createDataFrame(
        [data[0], data[-1], (1, *data[0][1:])], schema.replace("long", "byte")
    )
    assert [ends(row)[1] for row in calibration.transform(new).collect()] == [9, 9, INF]
    with pytest.raises(ConformalError, match="string here but bigint in the calibration"):
        calibration.transform(new.withColumn("a.b", F.lit("044")))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"derive": {"big": "Y > 3"}, "group_by": "big"}, "depends on the label"),
        ({"derive": {"h": "hash(*)"}}, "depends on the label"),
        ({"derive": {"d": "nope + 1"}, "group_by": "d"}, r"derive\.d: .*nope"),
        ({"derive": {"bin": "ntile(4) OVER (ORDER BY pred)"}}, "depends on other rows"),
        ({"derive": {"copy": "explode(array(1, 2))"}}, "adds rows"),
        ({"derive": {"${env:HOME}": "g"}, "group_by": "${env:HOME}"}, "as a variable"),
        ({"group_by": "Y "}, "the label 'y' is also used"),
        ({"derive": {"g": "1"}}, "already has this column"),
        ({"group_by": "pred"}, "is double, but groups"),
        ({"prediction": "prd"}, "Did you mean 'pred'"),
    ],
)
def test_unusable_columns_are_refused(spark, settings, message):
    with pytest.raises(ConformalError, match=message):
        calibrate(spark.createDataFrame(labelled({"A": [1]})), spec(**settings))
