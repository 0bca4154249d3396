from dataclasses import replace

from conformal_spark.audit.comparison import allowed_methods, compare, context_of
from conformal_spark.errors import ConformalError
from conformal_spark.inputs.needs import Needs, needs_of
from conformal_spark.models.base import training_records
from conformal_spark.models.loading import load_models, resolved
from conformal_spark.report.highlights import Highlights
from conformal_spark.report.terminal import comparison_summary
from conformal_spark.spark.context import Context
from conformal_spark.spark.files import model_reader
from conformal_spark.tasks.evaluate import NOTHING_TO_EVALUATE
from conformal_spark.tasks.independence import Independence
from conformal_spark.tasks.job import Job


def compare_methods(job: Job) -> None:
    """Prints a table, and writes nothing."""
    if job.config.inputs.labels:
        raise ConformalError(
            "`compare` needs rows with their labels. Replace `inputs.labels` with "
            "`inputs.evaluation` for this command."
        )
    spec = job.config.spec
    variants = [spec.replace(method=method) for method in allowed_methods(spec)]
    models = {
        role: m for one in variants for role, m in load_models(model_reader(job.spark), one).items()
    }
    variants = [resolved(one, models) for one in variants]

    def needs(context: Context | None) -> Needs:
        each = [needs_of(v, labelled=True, audited=True, context=context) for v in variants]
        return replace(
            each[0],
            numbers=[name for one in each for name in one.numbers],
            values=[name for one in each for name in one.values],
        )

    fit_on = job.read("calibration", needs(None))
    context = context_of(fit_on, variants)
    judge_on = job.read("evaluation", needs(context))
    apart = Independence(job)
    apart.use_training(training_records(models))
    apart.check(["calibration", "evaluation"])
    results = []
    for variant in compare(fit_on, judge_on, spec, context, models, job.config.gate.tolerance):
        highlights = Highlights.of(variant.coverage)
        if not any(row.n for row in highlights.overall):
            raise ConformalError(NOTHING_TO_EVALUATE)
        results.append((variant.method, variant.thresholds, highlights))
    job.summaries.append(comparison_summary(results))
