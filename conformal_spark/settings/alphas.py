"""One miss rate, or a list of them."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator

MAX_ALPHAS = 20
MIN_ALPHA = 1e-6


def _one_alpha(value: Any) -> float:
    try:
        alpha = float(value)
    except (TypeError, ValueError):
        shown = repr(value)[:40] if isinstance(value, str) else "this"
        raise ValueError(
            f"{shown} is not a number. Write the miss rate with a decimal point, such as 0.1."
        ) from None
    if 1 < alpha < 100:
        miss_rate = min(Decimal(repr(alpha)), 100 - Decimal(repr(alpha))) / 100
        raise ValueError(
            f"{alpha:g} is not a miss rate between 0 and 1. "
            f"For {(1 - miss_rate).normalize():%} coverage, write {miss_rate.normalize():f}."
        )
    if not MIN_ALPHA <= alpha < 1:
        raise ValueError(
            f"{alpha:g} is not a miss rate from {MIN_ALPHA:f} to below 1. "
            "For 90% coverage, write 0.1."
        )
    return alpha


def _alphas(value: Any) -> float | tuple[float, ...]:
    if not isinstance(value, list | tuple):
        return _one_alpha(value)
    if not 1 <= len(value) <= MAX_ALPHAS:
        raise ValueError(f"give from 1 to {MAX_ALPHAS} values, not {len(value)}.")
    alphas = tuple(map(_one_alpha, value))
    if len(set(alphas)) < len(alphas):
        raise ValueError("a value is repeated. List each once.")
    return alphas


Alphas = Annotated[float | tuple[float, ...], BeforeValidator(_alphas)]


def suffixes(alpha: float | tuple[float, ...]) -> list[str]:
    """What ends the column names of each level. A single alpha needs none."""
    if not isinstance(alpha, tuple):
        return [""]
    levels = ((100 - 100 * Decimal(repr(one))).normalize() for one in alpha)
    return [f"_{level:f}".replace(".", "_") for level in levels]
