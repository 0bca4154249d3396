"""Which order statistic is the threshold, and how much its true coverage can vary."""

import math
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from conformal_spark.stats.beta import beta_quantile

# A threshold is called unstable if one calibration in 20 misses this many times too often.
UNSTABLE_MISS_FACTOR = 1.5


@dataclass(frozen=True)
class RankRule:
    """The rank k for n scores. Where k > n the threshold is infinite.

    k = ceil((n+1)(1-alpha)) (Vovk, Gammerman and Shafer 2005). With delta, k is also at least
    the smallest rank with BinomCDF(k-1; n, 1-alpha) >= 1-delta (Vovk 2012).
    """

    alpha: Decimal
    delta: float | None = None

    def ranks(self, sizes: ArrayLike) -> NDArray[np.int64]:
        distinct, position = np.unique(np.asarray(sizes, dtype=np.int64), return_inverse=True)
        top, bottom = self.alpha.as_integer_ratio()
        rank = np.array([n + 1 - (n + 1) * top // bottom for n in distinct.tolist()], np.int64)
        if self.delta is not None:
            enough = distinct + 1
            while (searching := rank < enough).any():
                k = np.minimum((rank + enough) // 2, distinct)
                holds = special.betaincc(distinct + 1 - k, k, float(self.alpha)) <= self.delta
                enough = np.where(searching & holds, k, enough)
                rank = np.where(searching & ~holds, k + 1, rank)
        return rank[position]

    @property
    def fewest_rows(self) -> int:
        """The smallest group that has a finite threshold."""
        n = math.ceil(1 / Fraction(self.alpha)) - 1
        if self.delta is not None:
            n = max(n, int(math.log(self.delta) / math.log1p(-float(self.alpha))))
        return n if self.ranks([n])[0] <= n else n + 1

    @property
    def stable_coverage(self) -> float:
        return 1 - UNSTABLE_MISS_FACTOR * float(self.alpha)

    @property
    def stable_rows(self) -> int:
        """The size from which no group's threshold is unstable."""
        # Coverage is least certain just where a group first affords one more miss.
        steps = np.ceil(np.arange(1, 200) / float(self.alpha)).astype(np.int64) - 1
        first = self._first_stable(steps)
        nearby = np.linspace(steps[max(first - 1, 0)], steps[first], 1000).astype(np.int64)
        return int(nearby[self._first_stable(nearby)])

    def _first_stable(self, sizes: NDArray[np.int64]) -> int:
        lowest, _ = coverage_range(sizes, RankRule(self.alpha).ranks(sizes))
        return int(np.argmax(lowest >= self.stable_coverage))


def coverage_range(n: NDArray[np.int64], rank: NDArray[np.int64]) -> tuple[NDArray, NDArray]:
    """The 5% and 95% points of a threshold's true coverage, which is Beta(k, n+1-k)."""
    misses = n + 1 - rank
    return beta_quantile(rank, misses, 0.05), beta_quantile(rank, misses, 0.95)
