"""How much a threshold's true coverage can vary."""

from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from conformal_spark.rules.rank import RankRule
from conformal_spark.stats.beta import beta_quantile

# A threshold is called unstable if one calibration in 20 misses this many times too often.
UNSTABLE_MISS_FACTOR = 1.5


def coverage_range(n: NDArray[np.int64], rank: NDArray[np.int64]) -> tuple[NDArray, NDArray]:
    """The 5% and 95% points of a threshold's true coverage, which is Beta(k, n+1-k)."""
    misses = n + 1 - rank
    return beta_quantile(rank, misses, 0.05), beta_quantile(rank, misses, 0.95)


def stable_coverage(alpha: Decimal) -> float:
    """A threshold whose 5% point is below this is unstable."""
    return 1 - UNSTABLE_MISS_FACTOR * float(alpha)


def stable_rows(alpha: Decimal) -> int:
    """The size from which no group's threshold is unstable."""

    def first_stable(sizes: NDArray[np.int64]) -> int:
        lowest, _ = coverage_range(sizes, RankRule(alpha).ranks(sizes))
        return int(np.argmax(lowest >= stable_coverage(alpha)))

    # Coverage is least certain just where a group first affords one more miss.
    steps = np.ceil(np.arange(1, 200) / float(alpha)).astype(np.int64) - 1
    first = first_stable(steps)
    nearby = np.linspace(steps[max(first - 1, 0)], steps[first], 1000).astype(np.int64)
    return int(nearby[first_stable(nearby)])
