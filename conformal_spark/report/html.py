"""One self-contained page, from the aggregate tables alone."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

import jinja2
from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from conformal_spark.report import wording
from conformal_spark.report.highlights import MOST_SUSPECT_FIRST, Highlights, as_shown
from conformal_spark.report.weak_groups import WeakGroups
from conformal_spark.settings import run_ids
from conformal_spark.settings.names import OVERALL, grouping_name
from conformal_spark.settings.spec import Spec

MOST_PER_GROUPING = 25
MOST_IN_ALL = 600


@dataclass(frozen=True)
class Scale:
    """A coverage axis, from a round number below the data to 100%."""

    start: float
    step: float

    @classmethod
    def around(cls, alpha: float, values: Iterable[float | None]) -> "Scale":
        # The target sits no further left than a third of the way.
        gap = max([min(1.5 * alpha, 1), *(1 - value for value in values if value is not None)])
        step = next(s for s in (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25) if gap <= 4 * s + 1e-9)
        return cls(1 - step * max(math.ceil(gap / step - 1e-9), 1), step)

    @property
    def ticks(self) -> list[float]:
        return [1 - self.step * index for index in range(round((1 - self.start) / self.step) + 1)]

    def at(self, value: float) -> float:
        """0 to 100 along the axis."""
        return round(100 * max(value - self.start, 0) / (1 - self.start), 2)


@dataclass(frozen=True)
class Panel:
    """The most suspect segments of one grouping at one alpha."""

    rows: list[Row]
    total: int
    scale: Scale
    widest: float
    most_missed: float


def _panels(coverage: DataFrame, spec: Spec) -> list[Panel]:
    most = max(min(MOST_PER_GROUPING, MOST_IN_ALL // len(spec.reported) // len(spec.alphas)), 3)
    order = ", ".join(MOST_SUSPECT_FIRST)
    place = F.expr(f"row_number() OVER (PARTITION BY grouping, alpha ORDER BY {order})")
    totals = {(r[0], r[1]): r[2] for r in coverage.groupBy("grouping", "alpha").count().collect()}
    positions = {grouping_name(grouping): index for index, grouping in enumerate(spec.reported)}
    shown = list(
        map(as_shown, coverage.withColumn("place", place).where(f"place <= {most}").collect())
    )
    shown.sort(key=lambda row: (-row.alpha, positions.get(row.grouping, 0), row.place))
    panels = []
    for alpha, at_level in groupby(shown, lambda row: row.alpha):
        rows = list(at_level)
        # One axis for a level, which a handful of rows must not stretch.
        lows = (row.coverage_low for row in rows if row.verdict != "too_few")
        scale = Scale.around(alpha, lows)
        widest = max(row.mean_width or 0 for row in rows) or 1
        judged = (row for row in rows if row.verdict != "too_few")
        missed = [max(row.n_below, row.n_above) / row.n_bounded for row in judged if row.n_bounded]
        for grouping, members in groupby(rows, lambda row: row.grouping):
            panels.append(
                Panel(list(members), totals[grouping, alpha], scale, widest, max([alpha, *missed]))
            )
    return panels


def render_report(
    spec: Spec,
    record: Row,
    *,
    coverage: DataFrame,
    history: DataFrame,
    thresholds: DataFrame | None,
    discoveries: DataFrame | None,
) -> str:
    trend = history.where((F.col("grouping") == OVERALL) | F.col("is_worst"))
    judged = trend.where((F.col("alpha") == spec.alphas[0]) & F.expr("n > n_unbounded"))
    points = sorted(map(as_shown, judged.collect()), key=lambda p: run_ids.order(p.conformal_run))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("conformal_spark.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in ("percent", "target", "amount", "chance", "short", "segment_name", "promise"):
        environment.filters[name] = getattr(wording, name)
    environment.filters["gate_word"] = wording.gate_word
    environment.filters["whole"] = "{:,}".format
    return environment.get_template("report.html").render(
        spec=spec,
        record=record,
        highlights=Highlights.of(coverage),
        panels=_panels(coverage, spec),
        weak=thresholds and WeakGroups.of(thresholds, spec, most=15),
        discoveries=discoveries.orderBy("p_value").collect() if discoveries else [],
        discovery_advice=wording.DISCOVERY_ADVICE,
        points=points,
        runs=list(dict.fromkeys(point.conformal_run for point in points)),
        trend_scale=Scale.around(spec.alphas[0], (point.coverage for point in points)),
    )
