from pathlib import Path

import pytest

from conformal_spark import ConformalError
from conformal_spark.settings.yaml_file import parse_config
from tests.support import spec

BASE = "label: y\nprediction: pred\n"


def parse(text, *overrides):
    return parse_config(text.encode(), "job.yaml", overrides)


@pytest.mark.parametrize("alpha", [0, 1, -0.05, 90, "0,1", "10%", float("nan"), [], [0.1, 0.1]])
def test_bad_alphas_are_refused(alpha):
    with pytest.raises(ConformalError, match=r"^alpha: "):
        spec(alpha=alpha)


def test_a_percentage_is_told_its_miss_rate():
    with pytest.raises(ConformalError, match=r"For 90% coverage, write 0\.1\."):
        spec(alpha=90)


def test_all_mistakes_are_reported_together_with_the_nearest_key():
    with pytest.raises(ConformalError) as caught:
        parse(BASE + "groupby: [a]\nalpha: 2\ninputs: {scoring: {pth: x}}\nscale: {modl: m}")
    for part in ("'group_by'?", "alpha: 2", "inputs.scoring.pth", "'path'?", "'model'?"):
        assert part in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_means_the_same_however_it_was_saved_or_typed(encoding):
    typed = (
        "\r\n" + BASE + "method: Absolute\r\nalpha: 1e-1\r\ngroup_by: [NO, 007, Größe]\r\ngate:\r\n"
    )
    config = parse_config(typed.encode(encoding), "job.yaml")
    assert config.spec == spec(group_by=["NO", "007", "Größe"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("alpha: 0.1\nalpha: 0.2", "line 4 .*'alpha' is set twice"),
        ("inputs:\n\tscoring: {path: x}", "line 4 .*Indent with spaces"),
        ('output: {path: "C:\\data"}', "Windows paths"),
        ("group_by: a, b", "as a list"),
        ("group_by: [Y]", "known at prediction time"),
        ("method: cqr", "needs `low`"),
        ("small_groups: pool\ndelta: 0.05", "no guarantee"),
        ("bounds: [5, 1]", "smaller number first"),
        (f"segments: {[f's{i}' for i in range(65)]}", "limit is 64"),
        (f"alpha: {[i / 100 for i in range(1, 22)]}", "from 1 to 20"),
        ("inputs: {training: {path: ./d/}, calibration: {path: d}}", "voids the guarantee"),
        (
            "inputs: {calibration: {table: T, where: a=1}, evaluation: {table: t, where: A = 1}}",
            "voids the guarantee",
        ),
        ("keep: [a]\ninputs: {labels: {path: l, key: id}}", "need id in the intervals"),
    ],
)
def test_mistakes_name_their_cause(text, message):
    with pytest.raises(ConformalError, match=message):
        parse(BASE + text)


def test_overrides_reach_nested_and_dotted_keys():
    config = parse(
        BASE + "inputs: {scoring: &s {path: a}, evaluation: *s}",
        *("alpha=[0.2, 0.1]", "inputs.scoring.where='a: b' = :run_id", "spark.spark.ui.port=1"),
    )
    assert (config.alphas, config.spark) == ((0.2, 0.1), {"spark.ui.port": "1"})
    assert (config.inputs.scoring.where, config.inputs.evaluation.where) == (
        "'a: b' = :run_id",
        None,
    )


def test_an_empty_override_is_refused_and_null_removes():
    with pytest.raises(ConformalError, match="has no value"):
        parse(BASE + "alpha: 0.05", "alpha=")
    assert parse(BASE + "alpha: 0.05", "alpha=null").alpha == 0.1


@pytest.mark.parametrize("method", ["absolute", "normalized", "cqr"])
def test_the_examples_are_valid(method):
    path = Path(__file__).parents[1] / "conf" / f"{method}.yaml"
    assert parse_config(path.read_bytes(), str(path)).method == method
