"""The rank whose coverage holds for this very calibration, with confidence 1 - delta."""

import math
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from conformal_spark.rules.rank import RankRule


@dataclass(frozen=True)
class PacRule:
    """The smallest k with BinomCDF(k-1; n, 1-alpha) >= 1-delta (Vovk 2012), or the plain rank."""

    alpha: Decimal
    delta: float

    @property
    def fewest_rows(self) -> int:
        estimate = int(math.log(self.delta) / math.log1p(-float(self.alpha)))
        n = max(RankRule(self.alpha).fewest_rows, estimate)
        return n if self.ranks([n])[0] <= n else n + 1

    def ranks(self, sizes: ArrayLike) -> NDArray[np.int64]:
        distinct, position = np.unique(np.asarray(sizes, dtype=np.int64), return_inverse=True)
        rank, enough = RankRule(self.alpha).ranks(distinct), distinct + 1
        while (searching := rank < enough).any():
            k = np.minimum((rank + enough) // 2, distinct)
            holds = special.betaincc(distinct + 1 - k, k, float(self.alpha)) <= self.delta
            enough = np.where(searching & holds, k, enough)
            rank = np.where(searching & ~holds, k + 1, rank)
        return rank[position]

    def rank_sql(self, size: str) -> None:
        return None
