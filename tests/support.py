"""Oracles and small builders. The oracles share no code with the product."""

import math
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd

from conformal_spark import Spec
from conformal_spark.spark.session import local_settings, start_session

INF = math.inf


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    def assert_refused(self, *parts):
        assert self.code == 2, self
        assert all(part in self.err for part in parts), self.err

    def assert_exit(self, code, *parts):
        assert self.code == code, self
        assert all(part in self.out for part in parts), self.out


def local_spark(folder, uses_catalog=False):
    # Test queries are tiny and all different, so the optimising JIT would never pay for itself.
    java = local_settings(tiny=True)["spark.driver.extraJavaOptions"]
    settings = {
        "spark.master": "local[2]",
        "spark.driver.memory": "3g",
        "spark.driver.extraJavaOptions": f"{java} -Dderby.system.home={folder}",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
    }
    return start_session(settings, uses_catalog)


def spec(**settings):
    return Spec(**{"label": "y", "prediction": "pred"} | settings)


def exact_threshold(scores, alpha=0.1):
    k = math.ceil((len(scores) + 1) * (1 - Fraction(str(alpha))))
    return np.sort(scores)[k - 1] if k <= len(scores) else INF


def labelled(groups):
    """{group: labels} as a pandas frame whose predictions are 0."""
    rows = [(group, float(y), 0.0) for group, labels in groups.items() for y in labels]
    return pd.DataFrame(rows, columns=["g", "y", "pred"])


def noisy(rows, seed, spread=(1, 3)):
    random = np.random.default_rng(seed)
    group, x = random.integers(0, len(spread), rows), random.normal(size=rows)
    y = 2 * x + random.normal(size=rows) * np.array(spread)[group]
    names = np.array(list("abcdefgh"))[group]
    return pd.DataFrame({"id": np.arange(rows), "g": names, "x": x, "pred": 2 * x, "y": y})


def by_segment(frame, column=None):
    return {row.segment: row[column] if column else row for row in frame.collect()}


def ends(row, suffix=""):
    """The interval without its outward rounding, and its status."""
    bounds = (row[f"interval_{end}{suffix}"] for end in ("lower", "upper"))
    return (*(b if b is None else round(b, 9) for b in bounds), row[f"interval_status{suffix}"])


def stored(out, table):
    """An output table as DuckDB reads it."""
    return duckdb.execute(
        "SELECT * FROM read_parquet(?, hive_partitioning = true, hive_types_autocast = false,"
        " union_by_name = true)",
        [f"{out}/{table}/**/*.parquet"],
    ).df()


def snapshot(folder):
    return {p: p.is_file() and p.read_bytes() for p in sorted(Path(folder).rglob("*"))}
