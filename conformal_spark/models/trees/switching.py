"""`predict`, switching to the bitmask kernel once that pays and has proved itself."""

from collections.abc import Callable
from typing import Any

import numpy as np

# Compiling the kernel takes about as long as `predict` does for this many rows.
ROWS_BEFORE_COMPILING = 100_000


class Switching:
    def __init__(
        self,
        library: Callable[[Any], Any],
        make_kernel: Callable[[], Callable[[Any], Any] | None],
        rows_before_compiling: int = ROWS_BEFORE_COMPILING,
    ) -> None:
        self.kernel: Callable[[Any], Any] | None = None
        self._library, self._make_kernel = library, make_kernel
        self._rows_left = rows_before_compiling

    def __call__(self, rows: Any) -> Any:
        if self.kernel:
            return self.kernel(rows)
        expected = self._library(rows)
        if 0 <= self._rows_left < len(rows):
            self.kernel = self._proven_kernel(rows, expected)
        self._rows_left -= len(rows)
        return expected

    def _proven_kernel(self, rows: Any, expected: Any) -> Callable[[Any], Any] | None:
        """The kernel imitates the library, so it must first match `predict` bit for bit."""
        try:
            kernel = self._make_kernel()
            return kernel if kernel and np.array_equal(kernel(rows), expected) else None
        except Exception:
            return None
