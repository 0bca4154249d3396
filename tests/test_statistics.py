"""The arithmetic that needs no Spark, against SciPy and plain definitions."""

import itertools
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from conformal_spark.outputs.interval import Interval
from conformal_spark.outputs.ops import NUMPY
from conformal_spark.rules.pac import PacRule
from conformal_spark.rules.rank import RankRule
from conformal_spark.rules.stability import coverage_range, stable_rows
from conformal_spark.stats.evidence import (
    beta_binomial_cdf,
    clopper_pearson,
    holm_cutoff,
    matching_beta,
)


@given(
    st.sampled_from(["0.1", "0.01", "0.35"]),
    st.sampled_from([0.05, 0.001, 0.2]),
    st.integers(0, 3000),
)
def test_delta_rank_is_the_smallest_that_gives_the_confidence(alpha, delta, n):
    holds = stats.binom.cdf(np.arange(n + 1), n, 1 - float(alpha)) >= 1 - delta
    assert PacRule(Decimal(alpha), delta).ranks([n])[0] == holds.argmax() + 1


@pytest.mark.parametrize("delta", [None, 0.05, 0.5])
@pytest.mark.parametrize("alpha", ["0.1", "0.025", "0.3", "0.9", "0.000001"])
def test_fewest_rows_is_where_the_threshold_turns_finite(alpha, delta):
    rule = PacRule(Decimal(alpha), delta) if delta else RankRule(Decimal(alpha))
    sizes = np.array([rule.fewest_rows - 1, rule.fewest_rows])
    assert list(rule.ranks(sizes) <= sizes) == [False, True]


def test_no_group_is_unstable_from_the_stated_size_on():
    rule = RankRule(Decimal("0.1"))
    n = np.arange(9, 2000)
    unstable = stats.beta.ppf(0.05, rule.ranks(n), n + 1 - rule.ranks(n)) < 0.85
    assert stable_rows(rule.alpha) == n[unstable].max() + 1


@given(st.integers(1, 3000), st.floats(0, 1), st.integers(1, 5000), st.integers(1, 500))
def test_beta_binomial_matches_scipy(m, share, a, b):
    covered = int(m * share)
    expected = stats.betabinom.cdf(covered, m, a, b)
    assert beta_binomial_cdf([covered], m, a, b)[0] == pytest.approx(expected, rel=1e-7, abs=1e-290)


def test_beta_binomial_at_ten_billion_rows():
    found = beta_binomial_cdf([9e9 - 2 * np.sqrt(2 * 0.09e10) // 1], 1e10, 9e9, 1e9)
    assert found[0] == pytest.approx(stats.norm.cdf(-2), rel=0.01)


@given(st.integers(9, 10**9), st.integers(1, 10**9))
def test_one_group_is_matched_by_its_own_beta(n, m):
    misses = (n + 1) // 10
    rate = misses / (n + 1)
    given_ = np.array([[m], [m * rate], [m * m * rate * (1 - rate) / (n + 2)]], dtype=float)
    assert np.ravel(matching_beta(*given_)).tolist() == [n + 1 - misses, misses]


@pytest.mark.parametrize(("covered", "n"), [(0, 5), (5, 5), (179, 212)])
def test_clopper_pearson_matches_scipy(covered, n):
    expected = stats.binomtest(covered, n).proportion_ci()
    assert np.ravel(clopper_pearson(np.array([covered]), np.array([n]))) == pytest.approx(expected)


@pytest.mark.parametrize("misses", [999, 1000, 1001])
def test_beta_quantiles_at_a_billion_rows(misses):
    n = np.array([10**9])
    # At this size the miss rate is a Gamma variable over n.
    expected = stats.gamma.ppf([0.95, 0.05], misses)
    assert (1 - np.ravel(coverage_range(n, n + 1 - misses))) * n == pytest.approx(
        expected, rel=1e-4
    )
    expected = stats.gamma.ppf([0.975, 0.025], [misses + 1, misses])
    assert (1 - np.ravel(clopper_pearson(n - misses, n))) * n == pytest.approx(expected, rel=1e-4)


@given(st.lists(st.floats(0, 0.06), min_size=1, max_size=12))
def test_holm_by_counting_equals_holm_by_sorting(p_values):
    ordered = enumerate(sorted(p_values))
    rejected = list(itertools.takewhile(lambda ip: ip[1] < 0.05 / (len(p_values) - ip[0]), ordered))
    cutoff = holm_cutoff(len(p_values), lambda level: sum(p < level for p in p_values))
    assert sum(p < cutoff for p in p_values) == len(rejected)


VALUES = st.floats(-1e150, 1e150).map(np.float64)


@given(
    VALUES,
    VALUES,
    VALUES,
    st.none() | st.floats(1e-150, 1e150),
    st.sampled_from(["both", "lower", "upper"]),
)
def test_a_label_is_inside_the_interval_of_its_own_score(low, high, label, scale, side):
    output = Interval((side,))
    roles = {"low": low, "high": high} if scale is None else {"prediction": low, "scale": scale}
    [answer] = output.answers(NUMPY, [roles], [{side: output.score(NUMPY, roles, label, side)}])
    assert answer.parts["lower"] <= label <= answer.parts["upper"]


@given(
    VALUES,
    VALUES,
    st.lists(VALUES, min_size=3, max_size=3),
    st.lists(VALUES, min_size=3, max_size=3),
)
def test_levels_are_nested_even_when_a_band_closes(low, high, downs, ups):
    pairs = zip(sorted(downs, reverse=True), sorted(ups, reverse=True), strict=True)
    levels = Interval(("lower", "upper"), (0, None)).answers(
        NUMPY, [{"low": low, "high": high}] * 3, [{"lower": d, "upper": u} for d, u in pairs]
    )
    for wide, narrow in itertools.pairwise(level.parts for level in levels):
        assert 0 <= wide["lower"] <= narrow["lower"] <= narrow["upper"] <= wide["upper"]
