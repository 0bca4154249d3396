from dataclasses import replace

from conformal_spark.audit.comparison import best, compare, context_of
from conformal_spark.audit.variants import given_methods, learned_scale
from conformal_spark.errors import ConformalError
from conformal_spark.inputs.needs import Needs, needs_of
from conformal_spark.models.base import Model, training_records
from conformal_spark.models.loading import load_models, resolved
from conformal_spark.report.comparison import choice_summary, comparison_summary
from conformal_spark.report.highlights import Highlights
from conformal_spark.spark.context import Context
from conformal_spark.spark.model_files import SparkModelFiles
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
    models: dict[str, Model] = {}
    for settings in (given_methods(spec) or learned_scale(spec, {})).values():
        one = spec.replace(**settings)
        if one.model_roles.keys() - models.keys():
            models |= (loaded := load_models(SparkModelFiles(job.spark), one))
            spec = resolved(one, loaded).replace(method=spec.method)
    methods = given_methods(spec) | learned_scale(spec, {})
    variants = [resolved(spec.replace(**settings), {}) for settings in methods.values()]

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
    tried = compare(fit_on, judge_on, spec, context, models, job.config.gate.tolerance)
    results = [(one.method, one.thresholds, Highlights.of(one.coverage)) for one in tried]
    if not any(row.n for row in results[0][2].overall):
        raise ConformalError(NOTHING_TO_EVALUATE)
    job.summaries += [comparison_summary(results), choice_summary(best(tried), spec)]
