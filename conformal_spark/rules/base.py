"""What every rule decides."""

from decimal import Decimal
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Rule(Protocol):
    """Which of a group's n scores is its threshold. The audit's law follows from that rank."""

    @property
    def alpha(self) -> Decimal:
        """The miss rate of one slot."""

    @property
    def fewest_rows(self) -> int:
        """The smallest group that has a finite threshold."""

    def ranks(self, sizes: ArrayLike) -> NDArray[np.int64]:
        """The rank for each n. Where it exceeds n, the threshold is infinite."""

    def rank_sql(self, size: str) -> str | None:
        """The same in Spark SQL, if there is an exact form. Executors then need no Python."""
