"""Whole commands in fresh processes, start-up included."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import duckdb
import yaml

from benchmarks import data
from benchmarks.scoring import SEGMENTS
from benchmarks.timing import fresh, show
from conformal_spark.spark.session import local_settings
from tests import real_data

BIN = Path(sys.executable).parent
HERE = Path(__file__).parent


def _call(*command):
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def _submit(script, *arguments):
    settings = [part for item in local_settings().items() for part in ("--conf", "=".join(item))]
    _call(BIN / "spark-submit", *settings, script, *arguments)


def write_config(**settings):
    path = data.FOLDER / "job.yaml"
    out = fresh("job")
    path.write_text(
        yaml.safe_dump({"label": "y", "prediction": "pred", "output": {"path": out}} | settings)
    )
    return path, out


def _ours(**settings):
    config, out = write_config(**settings)
    _call(BIN / "conformal-spark", "run", "--config", config)
    return out


def _submitted(**settings):
    config, out = write_config(**settings)
    _submit(HERE.parent / "jobs/run.py", "--config", config)
    return out


def _race(bench, title, settings, peer, run_peer, **target):
    ways = {"CLI": _ours} if bench.quick else {"CLI": _ours, "spark-submit": _submitted}
    results = bench.race(
        **{name: partial(way, **settings) for name, way in ways.items()}, **{peer: run_peer}
    )
    for name in ways:
        show(f"{title}, {name}", results | {"ours": results[name]}, peer, **target)
    return results["CLI"].answer, results[peer].answer


def _theirs(mode, *inputs):
    out = fresh("script")
    _submit(HERE / "handwritten_job.py", mode, out, *inputs)
    return out


def _covered(files):
    return sorted(
        duckdb.execute("SELECT segment, n, n_covered FROM read_parquet(?)", [files]).fetchall()
    )


def large(bench):
    fit_on, new = (data.table(data.skewed, bench.rows, bench.seed + offset) for offset in (0, 1))
    inputs = {
        "calibration": {"path": fit_on},
        "scoring": {"path": new},
        "evaluation": {"path": new},
    }
    settings = {"group_by": ["g"], "segments": SEGMENTS, "inputs": inputs}
    script = partial(_theirs, "sort_array", fit_on, new)
    title = "whole `run`, 5 skewed groups"
    ours, theirs = _race(bench, title, settings, "script", script, at_least=2)
    assert _covered(f"{ours}/coverage/*/*.parquet") == _covered(f"{theirs}/coverage/*.parquet")


def small(bench):
    path = str(data.FOLDER / "nhanes.parquet")
    real_data.with_predictions(real_data.nhanes(), real_data.NHANES_NUMBERS).to_parquet(path)
    test = {"path": path, "where": "split = 'test'"}
    inputs = {
        "calibration": {"path": path, "where": "split = 'cal'"},
        "scoring": test,
        "evaluation": test,
    }
    settings, copy = {"group_by": ["age_band"], "inputs": inputs}, partial(_theirs, "copy", path)
    _race(bench, "whole `run`, NHANES", settings, "start and copy", copy, at_most=2)
