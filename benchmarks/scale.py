"""python -m benchmarks.scale [CASE ...]: memory, growth, skew, and the cost of each option."""

import contextlib
import io
import statistics
import subprocess
import sys
import time

import duckdb
import numpy as np
import pandas as pd

from benchmarks import data
from benchmarks.timing import fresh, shuffle_bytes
from benchmarks.whole_job import write_config
from conformal_spark import Spec, calibrate
from conformal_spark.cli import main
from conformal_spark.spark.session import start_session

SPEC = Spec(label="y", prediction="pred", group_by=["g"])
BINNED = {"bins": {"size": {"of": "pred", "count": 5}}, "group_by": ["g", "size"]}
LEARNED = {"scale": {"learn_from": ["g", "month"]}}
SEED = 200
SMALL_HEAP = {"spark.driver.memory": "1g"}


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def command(*arguments, **settings):
    config, _ = write_config(**settings)

    def run():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            assert main([*arguments, "--config", str(config), "--run-id", "1"]) in (0, 3)

    return seconds(run)


def jobs_so_far(spark):
    return spark.sparkContext._jsc.sc().dagScheduler().numTotalJobs()


def growth():
    """Each group's scores are a permutation of 1..n, so each threshold must equal its rank."""
    spark, times = start_session(SMALL_HEAP), {}
    for rows in (40_000_000, 40_000_000, 400_000_000):
        share = rows // 10
        generated = spark.range(0, rows, 1, rows // 5_000_000).selectExpr(
            "greatest(id % 10 - 5, 0) AS g",
            f"1 + (id div 10) * 1000003 % {share} + if(id % 10 < 6, id % 10, 0) * {share} AS y",
            "0 AS pred",
        )
        before, started = shuffle_bytes(spark), time.perf_counter()
        found = calibrate(generated, SPEC).thresholds.collect()
        times[rows] = time.perf_counter() - started
        assert len(found) == 5 and all(row.threshold == row.rank for row in found)
        shuffled = (shuffle_bytes(spark) - before) / 1e6
        print(f"{rows:,} rows, 1 GB heap: {times[rows]:.1f} s, {shuffled:.1f} MB shuffled")
    print(f"ten times the rows took {times[400_000_000] / times[40_000_000]:.1f}x the time")


def many_groups():
    spark, groups, inputs = start_session(SMALL_HEAP), 5_000_000, {}
    for seed, (name, copies) in enumerate((("calibration", 4), ("scoring", 1))):
        inputs[name] = {"path": fresh(name)}
        rows = spark.range(0, groups * copies, 1, 8)
        rows.selectExpr(f"id % {groups} g", f"randn({100 * seed}) y", "0D pred").write.parquet(
            inputs[name]["path"]
        )
    inputs["evaluation"], out = inputs["scoring"], fresh("many")
    settings = {"alpha": 0.2, "group_by": "g", "inputs": inputs, "output": {"path": out}}
    for step in ("calibrate", "score", "evaluate"):
        print(
            f"{groups:,} groups, 1 GB heap, {step}: {command(step, **settings):.0f} s", flush=True
        )
    [(segments, coverage)] = duckdb.execute(
        "SELECT count(*), avg(coverage) FROM read_parquet(?)", [f"{out}/coverage/*/*.parquet"]
    ).fetchall()
    assert segments == groups + 1 and abs(coverage - 0.8) < 0.002


def skew():
    spark = start_session({"spark.master": "local-cluster[2,1,1024]"})
    calibrate(spark.read.parquet(data.table(data.skewed, 40_000_000, SEED)), SPEC)
    time.sleep(1)
    store, tracker = spark.sparkContext._jsc.sc().statusStore(), spark.sparkContext.statusTracker()
    jobs = map(tracker.getJobInfo, tracker.getJobIdsForGroup())
    for stage in sorted({stage for job in jobs for stage in job.stageIds}):
        tasks = store.taskList(stage, 0, 10_000)
        metrics = [tasks.apply(i).taskMetrics().get() for i in range(tasks.size())]
        rows = [
            m.inputMetrics().recordsRead() + m.shuffleReadMetrics().recordsRead() for m in metrics
        ]
        if sum(rows) > 1000:
            median = statistics.median(rows)
            print(
                f"stage {stage}: {len(rows)} tasks, median {median:,.0f} rows, most {max(rows):,}"
            )
    spark.stop()


def options():
    spark, table = start_session({}), {}
    for rows in (20_000, 20_000, 4_000_000):
        fit_on, new = ({"path": data.table(data.skewed, rows, seed)} for seed in (SEED, SEED + 1))
        as_csv = {"path": fresh("csv"), "format": "csv"}
        spark.read.parquet(fit_on["path"]).write.csv(as_csv["path"], header=True)
        inputs = {"calibration": fit_on, "scoring": new, "evaluation": new}
        base = {"group_by": "g", "inputs": inputs, "output": {"path": fresh("options")}}
        parsed = spark.read.csv(as_csv["path"], header=True)
        took = seconds(parsed.write.format("noop").mode("append").save)
        table.setdefault("only parsing that CSV", {})[rows] = f"{took:.1f}"
        for name, (arguments, settings) in {
            "calibrate, `also_protect`": (["calibrate"], {"also_protect": ["region"]}),
            "calibrate, `delta`": (["calibrate"], {"delta": 0.05}),
            "calibrate, learned bins": (["calibrate"], BINNED),
            "score, learned bins": (["score"], BINNED),
            "calibrate, `learn_from`": (["calibrate"], LEARNED),
            "score, `learn_from`": (["score"], LEARNED),
            "calibrate, CSV": (["calibrate"], {"inputs": {"calibration": as_csv}}),
            "calibrate": (["calibrate"], {}),
            "score": (["score"], {}),
            "evaluate": (["evaluate"], {}),
            "evaluate, late labels": (["evaluate"], {"inputs": {"labels": new | {"key": "id"}}}),
            "evaluate, `discover` 3 columns": (
                ["evaluate"],
                {"discover": ["region", "month", "pred"]},
            ),
            "compare, 6 variants": (["compare"], {}),
            "report": (["report", "--html", fresh("report.html")], {}),
        }.items():
            before = jobs_so_far(spark)
            took = command(*arguments, **base | settings)
            table.setdefault(name, {})[rows] = f"{took:.1f} ({jobs_so_far(spark) - before})"
    print("| command | 20,000 rows, s (Spark jobs) | 4,000,000 rows |\n|---|---:|---:|")
    for name, times in table.items():
        print(f"| {name} | {times[20_000]} | {times[4_000_000]} |")


def one_machine():
    path = data.table(data.skewed, 40_000_000, SEED)

    def in_duckdb():
        # One extra infinite score per group turns the plain 90% point into the conformal rank.
        return duckdb.execute(
            "SELECT g, quantile_disc(score, 0.9) FROM (SELECT g, abs(y - pred) AS score FROM"
            " read_parquet($1) UNION ALL SELECT DISTINCT g, 'inf'::DOUBLE FROM read_parquet($1))"
            " GROUP BY g",
            [f"{path}/*.parquet"],
        ).fetchall()

    def in_numpy():
        rows = pd.read_parquet(path, columns=["g", "y", "pred"], read_dictionary=["g"])
        for name, scores in (rows.y - rows.pred).abs().groupby(rows.g, observed=True):
            k = (9 * (len(scores) + 1) + 9) // 10
            yield name, np.partition(scores.to_numpy(), k - 1)[k - 1]

    def on_spark():
        table = calibrate(start_session({}).read.parquet(path), SPEC).thresholds
        return table.select("segment", "threshold").collect()

    answers = []
    for name, way in (("DuckDB", in_duckdb), ("NumPy", in_numpy), ("Spark, cold", on_spark)):
        took = seconds(lambda way=way: answers.append(dict(way())))
        print(f"{name}, 40,000,000 rows: {took:.1f} s")
    assert answers[0] == answers[1] == answers[2]


CASES = {case.__name__: case for case in (growth, many_groups, skew, options, one_machine)}

if __name__ == "__main__":
    data.FOLDER.mkdir(exist_ok=True)
    if len(names := sys.argv[1:] or CASES) == 1:
        CASES[sys.argv[1]]()
    else:
        for name in names:  # Each needs a JVM with its own settings.
            subprocess.run([sys.executable, "-m", "benchmarks.scale", name], check=True)
