"""`Predictor` against crepes, on one core and without Spark."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from crepes import ConformalRegressor

from benchmarks import data
from benchmarks.timing import show
from conformal_spark import Spec, calibrate
from tests.engines import predictor_of

ROWS, SINGLE_ROWS = 1_000_000, 20_000


def predictor(bench):
    for groups, goal in ((5, 1), (1000, 2)):
        _race(bench, groups, goal)


def _race(bench, groups, goal):
    random, names = np.random.default_rng(bench.seed), [f"store {n}" for n in range(groups)]
    known = np.arange(200 * groups) % groups
    residuals = random.normal(size=len(known)) * (1 + known % 5)
    held_out = pd.DataFrame({"g": np.take(names, known), "y": residuals, "pred": 0.0})
    spec = Spec(label="y", prediction="pred", group_by=["g"])
    ours, coded = (
        predictor_of(calibrate(bench.spark.createDataFrame(rows), spec), data.FOLDER)
        for rows in (held_out, held_out.assign(g=known))
    )
    crepes = ConformalRegressor().fit(residuals, bins=known)
    by_text = ConformalRegressor().fit(residuals, bins=held_out["g"].to_numpy())

    codes, predictions = random.integers(0, groups, ROWS), random.normal(size=ROWS)
    table = pa.table({"g": pa.array(names).take(codes), "pred": predictions})
    texts = table["g"].to_pandas().to_numpy()
    frames = {
        "pandas, integers": pd.DataFrame({"g": codes, "pred": predictions}),
        "pandas, strings": table.to_pandas(),
        "pandas, categories": table.to_pandas(strings_to_categorical=True),
        "Arrow, strings": table,
    }
    results = bench.race(
        9,
        **{
            name: partial((coded if "integers" in name else ours).predict, frame)
            for name, frame in frames.items()
        },
        crepes=lambda: crepes.predict_int(predictions, bins=codes, confidence=0.9),
        **{"crepes, strings": partial(by_text.predict_int, predictions, bins=texts, confidence=0.9)}
        if groups < 100  # It compares every row with every group.
        else {},
        single=lambda: [ours.predict({"g": names[0], "pred": 1.5}) for _ in range(SINGLE_ROWS)],
    )
    for name in frames:
        upper = np.asarray(results[name].answer["interval_upper"])
        np.testing.assert_allclose(upper, results["crepes"].answer[:, 1], atol=1e-9)
        rate = ROWS / results[name].seconds / 1e6
        title = f"`Predictor`, {groups:,} groups, {name}: {rate:.0f} million rows/s"
        show(title, results | {"ours": results[name]}, "crepes", goal)
        if "strings" in name and "crepes, strings" in results:
            show(title, results | {"ours": results[name]}, "crepes, strings", goal)
    each = results["single"].seconds / SINGLE_ROWS * 1e6
    print(f"| `Predictor`, {groups:,} groups, one row as a dict: {each:.0f} microseconds |")
