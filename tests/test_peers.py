"""Agreement with MAPIE and crepes on real data."""

import numpy as np
import pytest
from crepes import ConformalRegressor
from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor

from conformal_spark import calibrate
from tests import real_data
from tests.support import spec

FEATURES = real_data.NHANES_NUMBERS


@pytest.fixture(scope="module")
def table():
    complete = real_data.nhanes().dropna(subset=FEATURES)
    return real_data.with_predictions(complete, FEATURES)


def parts(table, groups=()):
    """Where 0.9 (n + 1) is whole both peers may take one rank too many, so drop a row there."""
    fit_on = table[table.split == "cal"]
    grouped = fit_on.groupby(list(groups) or "split")
    whole = (grouped.y.transform("size") + 1) % 10 == 0
    return fit_on[~whole | (grouped.cumcount() > 0)], table[table.split == "test"]


def ours(spark, fit_on, new, **settings):
    calibration = calibrate(spark.createDataFrame(fit_on), spec(**settings))
    scored = calibration.transform(spark.createDataFrame(new)).toPandas().sort_values("row_id")
    return scored[["interval_lower", "interval_upper"]].to_numpy()


def test_absolute_agrees_with_mapie(spark, table):
    fit_on, new = parts(table)
    mapie = SplitConformalRegressor(real_data.fit(table, FEATURES), 0.9, prefit=True)
    _, expected = mapie.conformalize(fit_on[FEATURES], fit_on.y).predict_interval(new[FEATURES])
    np.testing.assert_allclose(ours(spark, fit_on, new), expected[:, :, 0], rtol=1e-12)


def test_cqr_agrees_with_mapie(spark, table):
    fit_on, new = parts(table)
    models = [
        real_data.fit(table, FEATURES, loss="quantile", quantile=q) for q in (0.05, 0.95, 0.5)
    ]
    mapie = ConformalizedQuantileRegressor(models, 0.9, prefit=True)
    mapie.conformalize(fit_on[FEATURES], fit_on.y)
    _, expected = mapie.predict_interval(new[FEATURES], symmetric_correction=True)
    found = ours(spark, fit_on, new, method="cqr", low="q_lo", high="q_hi")
    np.testing.assert_allclose(found, expected[:, :, 0], rtol=1e-12)


@pytest.mark.parametrize("method", ["absolute", "normalized"])
def test_mondrian_agrees_with_crepes(spark, table, method):
    fit_on, new = parts(table, ["age_band"])

    def given(part):
        sigmas = part.sigma.to_numpy() if method == "normalized" else None
        return {"sigmas": sigmas, "bins": part.age_band.to_numpy()}

    crepes = ConformalRegressor().fit((fit_on.y - fit_on.pred).to_numpy(), **given(fit_on))
    expected = crepes.predict_int(new.pred.to_numpy(), **given(new), confidence=0.9)
    found = ours(spark, fit_on, new, method=method, scale="sigma", group_by="age_band")
    np.testing.assert_allclose(found, expected, rtol=1e-12)
