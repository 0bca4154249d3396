"""What `compare` prints."""

from collections.abc import Sequence

import yaml

from conformal_spark.audit.comparison import MORE_UNBOUNDED, Variant
from conformal_spark.errors import printable
from conformal_spark.report.highlights import Highlights
from conformal_spark.report.terminal import table_of, worst_segment
from conformal_spark.report.wording import amount, percent, target
from conformal_spark.settings.spec import Spec


def comparison_summary(variants: Sequence[tuple[str, str, Highlights]]) -> str:
    first = variants[0][2].overall[0]
    rows = []
    for method, thresholds, highlights in variants:
        row = highlights.overall[0]
        comparable = row.mean_width and first.mean_width
        change = f"{row.mean_width / first.mean_width - 1:+.0%}" if comparable else "-"
        rows.append(
            (
                method,
                printable(thresholds),
                percent(row.coverage),
                worst_segment(highlights, row.alpha),
                amount(row.mean_width),
                change,
                amount(row.interval_score),
                f"{row.n_unbounded:,}",
            )
        )
    headings = ("method", "thresholds", ">coverage", "worst segment", ">width", ">vs first")
    return (
        f"Target {target(first.alpha)}, on {first.n:,} evaluation rows:\n"
        f"{table_of((*headings, '>interval score', '>unbounded'), rows)}\n"
        "A lower interval score is better."
    )


def choice_summary(best: Variant, spec: Spec) -> str:
    """Ends with the lines to put in the config."""
    settings = dict(best.settings or {})
    if not spec.also_protect:
        settings.pop("also_protect", None)
    lines = [
        "The choice depends on these rows, so it needs fresh calibration rows, and an audit on "
        "fresh ones too."
    ]
    if any(spec.protected) and not settings["group_by"]:
        lines.append("It gives up the promise for each group that the config has now.")
    lines.append(
        f"Of the variants that leave at most {MORE_UNBOUNDED:.0%} more of the rows unbounded than "
        f"any other, the best by interval score is {best.method}, {printable(best.thresholds)}:\n"
    )
    for key, value in settings.items():
        entry = yaml.safe_dump({key: value}, default_flow_style=True, sort_keys=False, width=10**6)
        lines.append(entry.strip()[1:-1])
    return "\n".join(lines)
