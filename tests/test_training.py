"""What `train` fits gives narrow intervals, whatever the label's unit or share of zeros."""

import numpy as np
import pandas as pd
import pytest

from tests.support import stored


@pytest.fixture
def trained(cli, source, tmp_path):
    """The intervals after `train` and `run`, where `label` makes y from x and a generator."""

    def train_and_run(label, **settings):
        random = np.random.default_rng(0)
        inputs = {}
        for name in ("training", "calibration", "scoring"):
            x = random.random(4000)
            inputs[name] = source(name, pd.DataFrame({"x": x, "y": label(x, random)}))
        files = {
            role: {"model": str(tmp_path / f"{role}.joblib")}
            for role in ("prediction", "low", "high")
        }
        for command in ("train", "run"):
            cli(command, inputs=inputs, features="x", **files | settings).assert_exit(0)
        return stored(tmp_path / "out", "intervals")

    return train_and_run


def width(rows, suffix=""):
    return (rows[f"interval_upper{suffix}"] - rows[f"interval_lower{suffix}"]).mean()


@pytest.mark.parametrize("method", ["absolute", "cqr"])
def test_the_labels_unit_plays_no_part(trained, method):
    rows = trained(lambda x, random: 1e-4 * random.normal(10 * x, 0.1), method=method)
    assert width(rows) == pytest.approx(3.3e-5, rel=0.08)


@pytest.mark.parametrize("zeros", [0.8, 0.97])
def test_labels_that_are_mostly_zero(trained, zeros):
    rows = trained(lambda x, random: (x > zeros) * random.uniform(90, 110, len(x)), method="cqr")
    large = rows[rows.x > zeros + 0.005]
    assert width(large) == pytest.approx(18, abs=3)
    assert large.y.between(large.interval_lower, large.interval_upper).mean() > 0.75
    assert width(rows[rows.x < zeros - 0.005]) < 1


def test_one_file_holds_a_pair_of_quantiles_for_each_alpha(trained, tmp_path):
    outputs = [{"model": str(tmp_path / "band.joblib"), "output": at} for at in range(4)]
    bands = {"low": outputs[:2], "high": outputs[:1:-1], "alpha": [0.1, 0.5]}
    rows = trained(lambda x, random: random.normal(0, x), method="cqr", **bands)
    for suffix, z in (("_90", 1.645), ("_50", 0.674)):
        assert width(rows, suffix) == pytest.approx(z, rel=0.1)
        assert width(rows[rows.x < 0.3], suffix) < 0.5 * z
