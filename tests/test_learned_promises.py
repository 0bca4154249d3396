"""The promise with a learned scale and learned bins, by simulation through the product.

Noise is normal, so an interval's true coverage is known. A trial is one group.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from conformal_spark import calibrate
from conformal_spark.thresholds import set_aside
from tests import real_data
from tests.support import exact_threshold, spec
from tests.test_promises import margin

NOISE = [f"x{at}" for at in range(40)]
SCALE = {"scale": {"learn_from": ["spread", *NOISE]}}
BINS = {"bins": {"band": {"of": "spread", "count": 3}}}


def drawn(random, trials, each):
    rows = pd.DataFrame(random.random((trials * each, len(NOISE))), columns=NOISE)
    rows = rows.assign(trial=np.arange(len(rows)) % trials, spread=random.uniform(1, 3, len(rows)))
    return rows.assign(pred=0.0, y=rows.spread * random.normal(size=len(rows)))


def true_misses(spark, seed, trials, each, **settings):
    random = np.random.default_rng(seed)
    rows, new = (spark.createDataFrame(drawn(random, trials, size)) for size in (each, 60))
    scored = calibrate(rows, spec(**settings)).transform(new).toPandas()
    return scored.assign(miss=2 * stats.norm.sf(scored.interval_upper / scored.spread))


def test_a_learned_scale_and_learned_bins_keep_the_promise_in_each_bin(spark):
    scored = true_misses(spark, 0, 400, 200, **SCALE, **BINS, group_by=["trial", "band"])
    assert scored.band.nunique() == 3
    for _, rows in scored.groupby("band"):
        rates = rows.groupby("trial").miss.mean()
        assert 0.1 - 1 / 40 < rates.mean() <= 0.1 + margin(rates)


@pytest.mark.parametrize("leaks", [False, True])
def test_the_promise_fails_if_the_scale_has_seen_the_calibration_rows(spark, monkeypatch, leaks):
    if leaks:
        parted = set_aside._parted
        monkeypatch.setattr(set_aside, "_parted", lambda *given: [parted(*given)[0]] * 2)
    scored = true_misses(spark, 1, 200, 5, **SCALE, alpha=0.2)
    # Beyond this, an honest threshold from 300 rows or more has a chance below one in 1,000.
    assert (scored.miss.mean() > stats.beta.isf(0.001, 60, 241)) == leaks


@pytest.mark.parametrize("learned", [SCALE, BINS])
def test_thresholds_come_from_exactly_the_other_rows(spark, monkeypatch, learned):
    seen, parted = [], set_aside._parted

    def watched(*given):
        aside, rest = parted(*given)
        seen.extend(row.y for row in aside.collect())
        return aside, rest

    monkeypatch.setattr(set_aside, "_parted", watched)
    rows = spark.createDataFrame(drawn(np.random.default_rng(2), 1, 1000))
    calibration = calibrate(rows, spec(**learned))
    scored = calibration.transform(rows).toPandas()
    others = scored[~scored.y.isin(seen)]
    row = calibration.thresholds.first()
    assert 600 < len(others) < 950
    assert row.n == len(others)
    assert row.threshold == exact_threshold(others.y.abs() / others.get("model_scale", 1))


def test_a_learned_scale_alone_lifts_the_oldest_on_nhanes(spark):
    people = real_data.with_predictions(real_data.nhanes(), real_data.NHANES_NUMBERS)
    people, rates = people[people.split != "train"], []
    settings = spec(scale={"learn_from": [*real_data.NHANES_NUMBERS, "sex", "race"]})
    for seed in range(6):
        is_new = np.random.default_rng(seed).random(len(people)) < 1 / 3
        calibration = calibrate(spark.createDataFrame(people[~is_new]), settings)
        oldest = spark.createDataFrame(people[is_new & (people.age >= 70)])
        scored = calibration.transform(oldest).toPandas()
        rates.append(scored.y.between(scored.interval_lower, scored.interval_upper).mean())
    assert np.mean(rates) >= 0.85
