"""Numbers and names as both the terminal and the page show them."""

from pyspark.sql import Row

from conformal_spark.errors import printable
from conformal_spark.settings.names import OVERALL
from conformal_spark.settings.spec import Spec

_LONGEST_NAME = 80
DISCOVERY_ADVICE = (
    "These slices are measured, not guaranteed. To guarantee one, declare its predicate under "
    "`derive`, add that name to `also_protect`, and calibrate on fresh data."
)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def target(alpha: float) -> str:
    return f"{100 * (1 - alpha):.6g}%"


def amount(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if 1000 <= value < 1e12 else f"{value:#.4g}"


def chance(p_value: float | None) -> str:
    return "-" if p_value is None else "<1e-300" if p_value < 1e-300 else f"{p_value:.2g}"


def short(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 3] + "...")


def segment_name(row: Row) -> str:
    return OVERALL if row.grouping == OVERALL else f"{short(row.grouping)} = {short(row.segment)}"


def gate_word(outcome: str) -> str:
    return outcome.upper() if outcome == "failed" else outcome


def levels(spec: Spec) -> str:
    return " / ".join(map(target, spec.alphas))


def promise(spec: Spec) -> str:
    groupings = [" and ".join(grouping) for grouping in spec.protected if grouping]
    scope = (
        f"within each group of {'; of '.join(groupings)}" if groupings else "over all rows together"
    )
    if spec.delta is None:
        certainty = "on average over calibration sets"
    else:
        certainty = f"for this calibration, with {target(spec.delta)} confidence per group"
    pooled = (
        " For small groups this holds over all of them together, not for each."
        if spec.small_groups == "pool"
        else ""
    )
    return printable(f"At least {levels(spec)} coverage {scope}, {certainty}.{pooled}")
