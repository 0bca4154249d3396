from dataclasses import replace

from conformal_spark.core.columns import group_kinds
from conformal_spark.core.comparison import allowed_methods, compare
from conformal_spark.io.models import load_models
from conformal_spark.report.highlights import Highlights
from conformal_spark.report.terminal import comparison_summary
from conformal_spark.tasks.job import Job, needs_of


def compare_methods(job: Job) -> None:
    """Prints a table, and writes nothing."""
    spec = job.config.spec
    variants = [spec.replace(method=method) for method in allowed_methods(spec)]
    models = {role: m for one in variants for role, m in load_models(job.spark, one).items()}
    each = [needs_of(one, models, labelled=True, audited=True) for one in variants]
    needs = replace(each[0], numbers=[name for one in each for name in one.numbers])
    fit_on = job.read("calibration", needs)
    judge_on = job.read("evaluation", replace(needs, kinds=group_kinds(fit_on, spec)))
    results = compare(fit_on, judge_on, spec, models, job.config.gate.tolerance)
    job.summaries.append(
        comparison_summary([(v.method, v.thresholds, Highlights.of(v.coverage)) for v in results])
    )
