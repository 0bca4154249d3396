"""One calibration on every engine. Each gives {id: its interval columns}, exact to the bit."""

import math
from datetime import date

import duckdb
import numpy as np
import pyarrow as pa
from hypothesis import strategies as st
from pyspark.sql import functions as F

from conformal_spark import Predictor, calibrate
from conformal_spark.export.collecting import portable
from conformal_spark.export.sql import to_sql
from conformal_spark.export.sql_values import Dialect
from conformal_spark.models.loading import Calibrated, stored_payloads
from tests.support import spec

TEXTS = ["a", "A", "", "null", "it's; -- ${x} \\ %s {0}", "東京", None]
SCHEMA = pa.schema(
    {"id": pa.int64(), "g": pa.string(), "n": pa.int64(), "flag": pa.bool_(), "day": pa.date32()}
    | dict.fromkeys(["x", "pred", "sigma", "lo", "hi", "y"], pa.float64())
)
DDL = "id long, g string, n long, flag boolean, day date, " + ", ".join(
    f"{name} double" for name in SCHEMA.names[5:]
)
DERIVE = {
    "band": "CASE WHEN x < -0.5 THEN 'it\\'s low' WHEN x IS NULL THEN 'none' ELSE 'high' END",
    "early": "month(day) < 3 OR band = 'none'",
    "half": "floor(n / 2)",
}
# Between them: every method, tail and kind of key, each with and without the other options.
FIXED = [
    {},
    {"method": "cqr", "tails": "equal", "alpha": [0.9, 0.2, 0.6], "group_by": ["g", "flag"]},
    {"method": "normalized", "tails": "upper", "group_by": "g", "also_protect": ["n", "day"]},
    {"method": "normalized", "bounds": [-30, 30], "group_by": "g", "small_groups": "pool"},
    {"tails": "lower", "alpha": [0.5, 0.1], "group_by": "band", "also_protect": ["early", "half"]},
    {"whole_numbers": True, "method": "normalized", "alpha": [0.8, 0.1], "bounds": [None, 30]},
    {"bins": {"b": {"of": "x", "edges": [-0.7, -0.5, 0]}, "c": {"of": "pred", "count": 3}}}
    | {"group_by": "b", "also_protect": "c"},
    {"method": "cqr", "alpha": [0.7, 0.1], "low": ["pred", "lo"], "group_by": "flag"},
    {"method": "cqr", "alpha": 0.001, "bounds": [-30, None]},
]
SETTINGS = st.fixed_dictionaries(
    {
        "method": st.sampled_from(["cqr", "normalized", "absolute"]),
        "tails": st.sampled_from(["equal", "symmetric", "upper", "lower"]),
        "alpha": st.sampled_from([[0.1, 0.8], 0.1, 0.7]),
        "bounds": st.sampled_from([[-30, 30], [None, None], [None, 30]]),
        "group_by": st.sampled_from([["g", "n"], ["g"], ["flag", "day"], []]),
        "also_protect": st.sampled_from([["band"], [], [["n", "flag"]]]),
        "small_groups": st.sampled_from(["pool", "unbounded"]),
    }
)


def drawn(seed, rows, is_new):
    random = np.random.default_rng(seed)

    def choose(values, unseen):
        values = [*values, *[unseen] * is_new]
        weights = 0.55 ** np.arange(len(values)) + 0.2 * is_new
        return [values[i] for i in random.choice(len(values), rows, p=weights / weights.sum())]

    pred, half = random.normal(size=rows), random.exponential(2, rows)
    table = {
        "id": list(range(rows)),
        "g": choose([*TEXTS[::-1]], "unseen"),
        "n": choose([0, None, -1, 2**53 + 1, 7], 2**53),
        "flag": choose([True, None], False),
        "day": choose([date(2026, 1, 31), date(2026, 3, 1), None], date(1999, 12, 31)),
        "x": choose([0.0, -1.0, None, -0.5], math.nan),
        "pred": list(pred),
        "sigma": list(random.uniform(0.1, 2, rows)),
        "lo": list(pred - half),
        "hi": list(pred + half),
        # Many scores are exactly zero.
        "y": list(pred + random.normal(size=rows) * (random.random(rows) < 0.6)),
    }
    for at, odd in enumerate([None, math.nan, math.inf, 0.0, -1.0, 5e-324, 1e-300, 1e300] * is_new):
        for offset, name in enumerate(["pred", "sigma", "lo"]):
            table[name][3 * at + offset] = odd
    return pa.table(table, SCHEMA)


def on_spark(spark, table):
    return spark.createDataFrame([tuple(row.values()) for row in table.to_pylist()], DDL)


def calibrated(spark, settings, seed):
    roles = {"scale": "sigma", "low": "lo", "high": "hi"}
    rows = on_spark(spark, drawn(seed, 300, False))
    if settings.get("whole_numbers"):
        rows = rows.withColumn("y", F.rint("y"))
    return calibrate(rows, spec(**roles | settings, derive=DERIVE))


def exported(calibration):
    models = calibration._fitted.models
    hashes = {role: model.sha256 for role, model in models.items()}
    return portable(calibration._fitted, "1", Calibrated(hashes, stored_payloads(models)))


def bits(rows):
    def exact(value):
        return (None if math.isnan(value) else value.hex()) if isinstance(value, float) else value

    return {
        row["id"]: {name: exact(value) for name, value in row.items() if "interval_" in name}
        for row in rows
    }


def of_spark(frame):
    return bits(row.asDict() for row in frame.collect())


def in_duckdb(calibration, new):
    connection = duckdb.connect()
    connection.register("new rows", new)
    result = connection.execute(to_sql(exported(calibration), "`new rows`", Dialect("duckdb")))
    names = [column[0] for column in result.description]
    return bits(dict(zip(names, row, strict=True)) for row in result.fetchall())


def predictor_of(calibration, folder):
    (folder / "cal.json").write_text(exported(calibration).to_json(), encoding="utf-8")
    return Predictor.load(folder / "cal.json")
