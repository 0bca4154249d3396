"""The bitmask kernel gives what `predict` gives, bit for bit, or is not used."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from conformal_spark.models.formats import family_of
from conformal_spark.models.learned_scale import learn_scale
from conformal_spark.models.learners import Learner
from conformal_spark.models.trees import ensembles
from conformal_spark.models.trees.kernels import kernel_for
from conformal_spark.models.trees.lightgbm_dump import read_dump
from conformal_spark.models.trees.plain import PlainTrees
from conformal_spark.models.trees.switching import Switching

Boosting = ensemble.HistGradientBoostingRegressor
FINITE, GAPS, ANY = [], [np.nan], [np.nan, np.inf, -np.inf]
# Each with the special values that it accepts.
MODELS = {
    "boosting": (Boosting(max_iter=15), ANY),
    "64 leaves": (Boosting(max_iter=5, max_leaf_nodes=64, min_samples_leaf=2), ANY),
    "log link": (Boosting(max_iter=15, loss="gamma"), ANY),
    "categorical": (Boosting(max_iter=15, categorical_features=["code"]), GAPS),
    "pipeline": (
        make_pipeline(FunctionTransformer(), Boosting(max_iter=15, loss="quantile", quantile=0.9)),
        GAPS,
    ),
    "classic boosting": (ensemble.GradientBoostingRegressor(n_estimators=15), FINITE),
    "forest": (ensemble.RandomForestRegressor(7, max_depth=6, random_state=0), GAPS),
    "extra trees": (ensemble.ExtraTreesRegressor(7, max_depth=4, random_state=0), FINITE),
}


def training(specials=()):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"a": random.normal(size=900), "b": random.integers(0, 9, 900) / 3})
    rows["code"] = random.integers(0, 40, 900).astype(float)
    label = np.exp(rows.a / 2 + rows.b / 3 + rows.code % 3)
    if specials:
        rows = rows.mask(random.random(rows.shape) < 0.1)
        label[rows.a.isna()] += 30
    return rows, label


@cache
def fitted(name):
    model, specials = MODELS[name]
    model.fit(*training(specials))
    trees = ensembles.read_ensemble(model[-1] if name == "pipeline" else model).trees
    cuts = np.concatenate([tree.threshold[tree.is_leaf == 0] for tree in trees])
    cuts = np.unique(cuts[np.isfinite(cuts)])
    edges = np.r_[cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf)]
    return model, kernel_for(model), edges.tolist()


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=25)
@given(data=st.data())
def test_kernel_equals_predict_on_thresholds_gaps_and_infinities(name, data):
    model, kernel, edges = fitted(name)
    special = st.sampled_from([0.0, -0.0, *MODELS[name][1]])
    number = st.sampled_from(edges) | special | st.floats(-1e30, 1e30)
    row = st.tuples(number, number, st.integers(-2, 300).map(float) | special)
    rows = pd.DataFrame(
        data.draw(st.lists(row, min_size=1, max_size=40)), columns=["a", "b", "code"]
    )
    rows = pd.concat([rows, training(MODELS[name][1])[0]])
    np.testing.assert_array_equal(kernel(rows), model.predict(rows))


class Doubled(Boosting):
    def predict(self, rows):
        return 2 * super().predict(rows)


@pytest.mark.parametrize("model", [Ridge(), Doubled(max_iter=3), ensemble.RandomForestRegressor(2)])
def test_unknown_classes_and_deep_trees_use_predict(model):
    assert kernel_for(model.fit(*training())) is None


def test_unknown_versions_use_predict(monkeypatch):
    model = fitted("boosting")[0]
    monkeypatch.setattr("sklearn.__version__", "2.0.0")
    assert kernel_for(model) is None


@pytest.mark.parametrize("broken", [False, True])
def test_kernel_is_adopted_only_if_it_matches_predict(monkeypatch, broken):
    model, rows = fitted("boosting")[0], training()[0]
    if broken:
        wrong = ensembles.read_ensemble(model)._replace(baseline=0.0)
        monkeypatch.setitem(ensembles._READERS, Boosting, lambda _: wrong)
    predictor = Switching(model.predict, lambda: kernel_for(model), rows_before_compiling=1000)
    for _ in range(3):
        np.testing.assert_array_equal(predictor(rows), model.predict(rows))
    assert (predictor.kernel is None) == broken


LIGHTGBM = {
    "plain": {},
    "categorical": {"min_data_per_group": 5, "cat_smooth": 1},
    "no gaps in training": {"objective": "quantile"},
    "forest": {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5},
}


@pytest.mark.parametrize("name", LIGHTGBM)
def test_lightgbms_dump_gives_its_predictions(name):
    lightgbm = pytest.importorskip("lightgbm")
    rows, label = training(() if "no gaps" in name else GAPS)
    data = lightgbm.Dataset(rows, label, categorical_feature=["code"] * (name == "categorical"))
    family = family_of(lightgbm.train(LIGHTGBM[name] | {"verbose": -1}, data, 15), None)
    trees = read_dump(family.estimator.dump_model()).trees
    assert any(tree.codes_going_left for tree in trees) == (name == "categorical")
    cuts = np.concatenate([tree.threshold for tree in trees])
    cuts = cuts[cuts < 1e299]
    odd = np.repeat([np.nan, 0.0, -0.0, 1e-36, -1e-36, -0.5, -1, 2.5, 39, 40, 5000], 30)
    values = np.r_[cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf), odd]
    tried = np.r_[np.random.default_rng(0).choice(values, (20_000, 3)), rows]
    for batch in (tried, np.array([[np.inf, -np.inf, 1]])):
        np.testing.assert_array_equal(family.kernel()(batch), family.predict(batch))


def test_a_learned_scale_is_the_same_from_its_bytes_and_on_the_kernel():
    rows, label = training(GAPS)
    rows["code"] = (rows.code % 3).map({0: "a", 1: "b", 2: "c"})
    learned = learn_scale(rows, ["code"], label.to_numpy())
    again = PlainTrees.from_bytes(bytes(learned))
    assert np.corrcoef(learned.predict(rows), label)[0, 1] > 0.7
    for predict in (again.predict, kernel_for(again)):
        np.testing.assert_array_equal(predict(rows), learned.predict(rows))


def test_a_trained_band_is_the_same_on_the_kernel():
    rows, label = training(GAPS)
    band = Learner(rows, ["code"], 0).band(label.to_numpy(), 0.05)([0.05, 0.95])
    np.testing.assert_array_equal(kernel_for(band)(rows), band.predict(rows))
