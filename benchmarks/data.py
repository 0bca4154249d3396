"""Generated benchmark tables, and the flights data replicated with noise. Cached on disk."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests import real_data

FOLDER = Path(".bench").absolute()
FEATURES = [f"x{index}" for index in range(10)]
ROWS_PER_FILE = 2_500_000


def _choose(random, rows, weights):
    return random.choice(len(weights), rows, p=np.asarray(weights) / np.sum(weights))


def _named(names, codes):
    return pa.array(names).take(codes)


def _table(random, first, key, codes, noise):
    rows = len(codes)
    prediction = random.normal(100, 20, rows)
    return {
        "id": first + np.arange(rows),
        "g": key,
        "region": _named(["north", "south", "east", "west"], random.integers(0, 4, rows)),
        "channel": _named(["web", "app", "shop"], random.integers(0, 3, rows)),
        "month": random.integers(1, 13, rows, dtype=np.int32),
        "pred": prediction,
        "y": prediction + noise * (1 + codes % 5 / 2),
    }


def skewed(random, first, rows, total):
    codes = _choose(random, rows, [60, 20, 10, 7, 3])
    key = _named(["standard", "express", "freight", "pickup", "overnight"], codes)
    return _table(random, first, key, codes, random.normal(size=rows))


def coded(random, first, rows, total):
    codes = _choose(random, rows, [60, 20, 10, 7, 3])
    return _table(random, first, codes.astype(np.int32), codes, random.gumbel(size=rows))


def zipf(random, first, rows, total):
    codes = _choose(random, rows, 1 / np.arange(1, 1001))
    return _table(random, first, codes.astype(np.int32), codes, random.standard_t(3, rows))


def giant(random, first, rows, total):
    codes = random.integers(1, total // 40, rows) * (random.random(rows) < 0.5)
    return _table(random, first, codes * 1_000_003, codes, random.lognormal(size=rows) - 1)


def even(random, first, rows, total):
    codes = random.integers(0, total // 200, rows)
    key = _named([f"{code:06d}" for code in range(total // 200)], codes)
    return _table(random, first, key, codes, random.laplace(size=rows))


def flights(random, first, rows, total):
    real = real_data.flights()
    picked = random.integers(0, len(real), rows)
    return {
        "g": _named(real["carrier"], picked),
        "pred": real["dep_delay"].to_numpy()[picked],
        "y": real["y"].to_numpy()[picked] + random.uniform(-0.5, 0.5, rows),
    }


def featured(random, first, rows, total):
    x = random.normal(size=(len(FEATURES), rows))
    signal = 3 * np.sin(x[0]) + x[1] * x[2] + np.abs(x[3:]).sum(axis=0)
    label = signal + random.normal(size=rows) * (1 + np.abs(x[0]))
    return {"id": first + np.arange(rows), "y": label, **dict(zip(FEATURES, x, strict=True))}


def table(shape, rows, seed):
    """The path of a Parquet folder of this shape."""
    folder = FOLDER / f"{shape.__name__}-{rows}-{seed}"
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)
        random = np.random.default_rng(seed)
        files = max(2, rows // ROWS_PER_FILE)
        for index in range(files):
            part = shape(random, index * (rows // files), rows // files, rows)
            pq.write_table(pa.table(part), folder / f"{index:04d}.parquet")
        (folder / "_SUCCESS").touch()
    return str(folder)
