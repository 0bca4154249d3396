"""Catalog input and output on the Hive metastore, and the documented queries."""

import duckdb
import pytest
import yaml

from tests.e2e.harness import BIN, ROOT, call, code_blocks
from tests.support import exact_threshold, labelled, noisy

pytestmark = pytest.mark.e2e
DAYS = ("2026-03-01", "2026-03-02")


def test_the_daily_config_and_the_documented_queries(spark, cli):
    assert spark.conf.get("spark.sql.catalogImplementation") == "hive"
    rows = noisy(4000, 4).set_axis(
        ["order_id", "region", "x", "predicted_minutes", "minutes"], axis=1
    )
    spark.sql("CREATE DATABASE shop")
    spark.sql("CREATE DATABASE analytics")
    dated = spark.createDataFrame(rows).selectExpr(
        "*", "date_sub(DATE '2026-03-02', int(order_id % 40)) day"
    )
    dated.write.saveAsTable("shop.deliveries")
    spark.sql(
        "CREATE VIEW shop.orders AS "
        "SELECT order_id, region, predicted_minutes, day FROM shop.deliveries"
    )
    config = yaml.safe_load((ROOT / "conf/daily.yaml").read_text())
    assert cli("calibrate", "--run-id", DAYS[0], **config).code == 0
    for day in (DAYS[0], *DAYS):
        for step in ("score", "evaluate"):
            done = cli(step, "--run-id", day, **config)
            assert done.code == 0, done.err

    latest, worst, trend, joined = (
        spark.sql(sql).collect() for sql in code_blocks("docs/tables.md", "sql")
    )
    assert sorted(row.order_id for row in latest) == list(range(0, 4000, 40))
    assert sorted(row.segment for row in worst) == ["a", "b"]
    assert [(row.conformal_run, row.worst is not None) for row in trend] == [
        (day, True) for day in DAYS
    ]
    window = rows[(rows.order_id % 40).between(2, 29)]
    q = (
        (window.minutes - window.predicted_minutes)
        .abs()
        .groupby(window.region)
        .agg(exact_threshold)
    )
    assert len(joined) == 200
    assert all(row.threshold == q[rows.region[row.order_id]] for row in joined)
    for table in ("thresholds", "intervals", "coverage", "runs"):
        assert all(
            column.description for column in spark.catalog.listColumns(f"analytics.eta_{table}")
        )


def test_run_ids_new_columns_and_refusals_in_a_catalog(spark, cli, source):
    rows, output = labelled({"a": range(20)}), {"database": "default", "prefix": "t_"}
    ids = ["007", "2026-03-01T00:00:00+00:00", "it's a/b %41 ${x}"]

    def run(run_id, scoring, command="run"):
        return cli(
            command,
            "--run-id",
            run_id,
            inputs={"calibration": source("cal", rows), "scoring": scoring},
            output=output,
        )

    assert run(ids[0], source("new", rows)).code == 0
    assert (
        run(ids[1], source("new", rows.assign(**{"Größe x.y": 5})[["Größe x.y", "pred"]])).code == 0
    )
    assert run(ids[2], source("new", rows)).code == 0
    assert run("z", source("new", rows), "score").code == 0
    assert "'g' is bigint now but string" in run("8", source("new", rows.assign(g=1))).err
    assert "overlaps" in run("9", {"table": "t_intervals"}).err
    found = spark.sql(
        "SELECT conformal_run, count(g), sum(`Größe x.y`) FROM t_intervals GROUP BY 1 ORDER BY 1"
    )
    assert list(map(tuple, found.collect())) == [
        (ids[0], 20, None),
        (ids[1], 0, 100),
        (ids[2], 20, None),
        ("z", 20, None),
    ]


def test_separate_commands_share_the_metastore_and_duckdb_reads_folders(
    cli, source, tmp_path, monkeypatch
):
    inputs = {
        "calibration": source("cal", noisy(500, 2)),
        "evaluation": source("new", noisy(300, 3)),
    }
    assert cli("run", "--run-id", "007", inputs=inputs).code == 0
    monkeypatch.chdir(tmp_path)
    [query] = code_blocks("docs/tables.md", "duckdb")
    [(run_id, segment, coverage)] = duckdb.sql(query).fetchall()
    assert (run_id, segment) == ("007", "overall")
    for step in ("calibrate", "evaluate"):
        output = call(
            BIN / "conformal-spark",
            step,
            "--config",
            "job.yaml",
            "--set",
            "output={database: default}",
            cwd=tmp_path,
        )
    assert f"Coverage {coverage:.1%}" in output
