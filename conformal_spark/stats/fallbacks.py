"""How many new rows a calibration expects to find without a threshold of their own group."""

import math
from collections.abc import Mapping

from conformal_spark.stats.evidence import beta_binomial_cdf

MARGIN, FEWEST_ROWS, LEVEL = 0.05, 20, 0.001
# Rows by the calibration size of their group, which is 0 for an unseen one.
RowsBySize = Mapping[int, int]


def surprise(calibrated: RowsBySize, new: RowsBySize, needed: int) -> float | None:
    """The expected share of rows in groups under `needed` rows, if the new rows far exceed it.

    Take one calibration row out as the new one (Good 1953): its group is then small if it had at
    most `needed` rows, and unseen if it had one.
    """
    total, rows = sum(calibrated.values()), sum(new.values())
    singletons, small = calibrated.get(1, 0), _below(calibrated, needed)
    # A group near the limit adds all of its rows to the estimate or none, which is extra noise.
    reach = math.sqrt(needed)
    near = sum(count for size, count in calibrated.items() if abs(size - needed) <= reach)
    for expected, found, noise in (
        (small + calibrated.get(needed, 0), _below(new, needed), needed * near / reach),
        # Groups of exactly `needed` rows are no excuse for values that were never seen.
        (small + singletons, new.get(0, 0), 0),
    ):
        if is_excess(expected, total, found, rows, 1 + noise / max(expected, needed)):
            return expected / total
    return None


def _below(rows: RowsBySize, needed: int) -> int:
    return sum(count for size, count in rows.items() if size < needed)


def is_excess(expected: int, total: int, found: int, rows: int, inflation: float = 1) -> bool:
    """Fisher's exact test, on a calibration that counts for fewer rows by `inflation`."""
    if expected >= total or found - rows * expected / total < FEWEST_ROWS:
        return False
    if found / rows - expected / total <= MARGIN:
        return False
    others, alike = math.floor((total - expected) / inflation), math.ceil(expected / inflation)
    return others > 0 and beta_binomial_cdf([rows - found], rows, others, alike + 1)[0] < LEVEL
