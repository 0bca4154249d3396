"""Quantiles of the Beta distribution."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special


def beta_quantile(a: ArrayLike, b: ArrayLike, share: float) -> NDArray[np.float64]:
    """SciPy 1.17's inverse is wrong for some shapes, such as b = 1,000. Its CDF corrects it."""
    a, b = np.asarray(a, dtype=float), np.asarray(b, dtype=float)
    found = special.betaincinv(a, b, share)
    wrong = np.abs(special.betainc(a, b, found) - share) > 1e-6
    low, high = np.zeros(wrong.sum()), np.ones(wrong.sum())
    for _ in range(100):
        middle = (low + high) / 2
        below = special.betainc(a[wrong], b[wrong], middle) < share
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    found[wrong] = high
    return found
