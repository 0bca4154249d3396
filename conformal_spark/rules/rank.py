"""The plain conformal rank."""

import math
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class RankRule:
    """k = ceil((n+1)(1-alpha)) (Vovk, Gammerman and Shafer 2005)."""

    alpha: Decimal

    @property
    def fewest_rows(self) -> int:
        return math.ceil(1 / Fraction(self.alpha)) - 1

    def ranks(self, sizes: ArrayLike) -> NDArray[np.int64]:
        distinct, position = np.unique(np.asarray(sizes, dtype=np.int64), return_inverse=True)
        top, bottom = self.alpha.as_integer_ratio()
        ranks = [n + 1 - (n + 1) * top // bottom for n in distinct.tolist()]
        return np.array(ranks, np.int64)[position]

    def rank_sql(self, size: str) -> str:
        misses = f"floor(cast({size} + 1 AS decimal(14, 0)) * {self.alpha:f}BD)"
        return f"{size} + 1 - bigint({misses})"
