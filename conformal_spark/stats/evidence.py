"""How surprising a covered count is, given that the calibration was itself a sample."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

from conformal_spark.stats.beta import beta_quantile

SIGNIFICANCE = 0.05
_TERMS_IN_MEMORY = 2**21


def clopper_pearson(covered: NDArray, n: NDArray) -> tuple[NDArray, NDArray]:
    """The exact two-sided 95% interval of a proportion; NaN where n is 0."""
    low = np.where(covered > 0, beta_quantile(covered, n - covered + 1, 0.025), 0.0)
    high = np.where(covered < n, beta_quantile(covered + 1, n - covered, 0.975), 1.0)
    return np.where(n > 0, low, np.nan), np.where(n > 0, high, np.nan)


def beta_binomial_cdf(covered: ArrayLike, m: ArrayLike, a: ArrayLike, b: ArrayLike) -> NDArray:
    """P(X <= covered) for X ~ BetaBinomial(m, a, b), with whole a and b.

    The event says that the a-th calibration score comes before test score covered+1: a tail of
    a 2x2 table, whose terms die out within a few standard deviations. SciPy's betabinom adds one
    term per covered row, which is too slow for billions of rows.
    """
    covered, m, a, b = (np.asarray(x, dtype=float) for x in np.broadcast_arrays(covered, m, a, b))
    missed = m - covered
    # Always add the tail that falls away from the mode.
    lower = a * missed > (b - 1) * covered
    table = np.where(lower, [a, b - 1, covered, missed], [b, a - 1, missed - 1, covered + 1])
    tail = np.zeros(len(m))
    tail[missed > 0] = _table_tail(table[:, missed > 0])
    return np.clip(np.where(lower, tail, 1 - tail), 0, 1)


def _table_tail(table: NDArray) -> NDArray:
    """The probability of the table [[w, x], [y, z]] or one with a larger w, margins fixed."""
    w, x, y, z = table
    margins = sum(special.gammaln(total + 1) for total in (w + x, y + z, w + y, x + z))
    first = np.exp(
        margins - special.gammaln(table + 1).sum(axis=0) - special.gammaln(table.sum(axis=0) + 1)
    )
    term, total = np.ones(len(w)), np.ones(len(w))
    active, done = np.arange(len(w)), 0
    while len(active):
        step = done + np.arange(max(1, min(done + 8, _TERMS_IN_MEMORY // len(active))))
        w, x, y, z = table[:, active, None]
        ratios = (x - step).clip(0) * (y - step).clip(0) / ((w + step + 1) * (z + step + 1))
        terms = term[active, None] * np.cumprod(ratios, axis=1)
        total[active] += terms.sum(axis=1)
        term[active] = terms[:, -1]
        active, done = active[term[active] > 1e-17 * total[active]], done + len(step)
    return first * total


def matching_beta(m: NDArray, expected: NDArray, pair_noise: NDArray) -> tuple[NDArray, NDArray]:
    """Beta(a, b) for a segment that draws m_g rows from each of several calibration groups.

    `expected` is the sum of m_g * (miss rate of g), `pair_noise` that of m_g^2 * (its variance).
    One group gives back its own (k, n+1-k). A mix is rounded towards more noise.
    """
    miss_rate = expected / m
    size = miss_rate * (1 - miss_rate) * m**2 / pair_noise - 1
    nudge = 1 + 1e-12
    b = np.floor(size * miss_rate * nudge + 1e-6).clip(1)
    return np.floor(b * (1 - miss_rate) / miss_rate * nudge + 1e-6).clip(1), b


def weigh(counts: pd.DataFrame) -> pd.DataFrame:
    """Add confidence bounds, `p_value`, and `p_if_doubled`: p had the miss rate been doubled."""
    n, covered = counts["n"].to_numpy(float), counts["n_covered"].to_numpy(float)
    low, high = clopper_pearson(covered, n)
    tested = counts["n_tested"].to_numpy() > 0
    m, expected, noise, alpha = (
        counts[name].to_numpy(float)[tested]
        for name in ("n_tested", "expected_misses", "pair_noise", "alpha")
    )
    a, b = matching_beta(m, expected, noise)
    p_value, p_if_doubled = np.full((2, len(counts)), np.nan)
    # A label outside `bounds` misses even an unbounded interval, and counts against the rest.
    p_value[tested] = beta_binomial_cdf((m - (n - covered)[tested]).clip(0), m, a, b)
    doubled = np.minimum(2 * alpha, (1 + alpha) / 2)
    p_if_doubled[tested] = beta_binomial_cdf(m - np.floor(m * doubled + 1e-9), m, a, b)
    return counts.assign(
        coverage_low=low, coverage_high=high, p_value=p_value, p_if_doubled=p_if_doubled
    )


def weigh_worse_side(counts: pd.DataFrame) -> NDArray:
    """The p-value of the side with more misses, if each side has half of the miss rate."""
    tested = counts["n_tested"].to_numpy() > 0
    m, expected, noise, below, above = (
        counts[name].to_numpy(float)[tested]
        for name in ("n_tested", "expected_misses", "pair_noise", "n_below", "n_above")
    )
    # A Beta's variance goes with rate * (1 - rate).
    a, b = matching_beta(m, expected / 2, noise * (m - expected / 2) / (2 * (m - expected)))
    p_value = np.full(len(counts), np.nan)
    p_value[tested] = beta_binomial_cdf((m - np.maximum(below, above)).clip(0), m, a, b)
    return p_value


def holm_cutoff(tests: int, count_below: Callable[[float], int]) -> float:
    """The level below which a p-value is significant by Holm's (1979) step-down procedure.

    Each rejection relaxes the level for the rest, so counting replaces a global sort.
    """
    rejected = 0
    while True:
        cutoff = SIGNIFICANCE / max(tests - rejected, 1)
        if (below := count_below(cutoff)) == rejected:
            return cutoff
        rejected = below
