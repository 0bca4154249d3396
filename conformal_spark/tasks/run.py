"""Calibrate, score and evaluate: any of them, in one session."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from pyspark.sql import DataFrame

from conformal_spark.audit.auditing import issue_for_audit
from conformal_spark.audit.gate import Outcome
from conformal_spark.errors import ConformalError
from conformal_spark.inputs.lost_in_text import refuse_ambiguous_gaps
from conformal_spark.inputs.needs import needs_of, underived
from conformal_spark.models.base import training_records
from conformal_spark.models.loading import load_models, resolved
from conformal_spark.settings.job import Config
from conformal_spark.settings.names import mentions
from conformal_spark.settings.spec import Spec
from conformal_spark.spark.columns import kind_of
from conformal_spark.spark.context import Context
from conformal_spark.spark.derive import with_derived
from conformal_spark.spark.frames import sql_name
from conformal_spark.spark.model_files import SparkModelFiles
from conformal_spark.tasks.calibrate import calibrate
from conformal_spark.tasks.evaluate import evaluate
from conformal_spark.tasks.independence import Independence
from conformal_spark.tasks.job import Job
from conformal_spark.tasks.late_labels import evaluate_late, evaluate_stored_run, read_labels
from conformal_spark.tasks.progress import progress
from conformal_spark.tasks.score import score
from conformal_spark.tasks.stored import choose_calibration, load_calibration

INPUT_OF = {"calibrate": "calibration", "score": "scoring", "evaluate": "evaluation"}


def configured_steps(config: Config) -> list[str]:
    steps = [step for step, name in INPUT_OF.items() if getattr(config.inputs, name)]
    if config.inputs.labels:
        steps.append("evaluate")
    if not steps:
        raise ConformalError("There is nothing to run. Add `inputs.calibration` to the config.")
    return steps


def run_steps(job: Job, steps: Collection[str], pinned: str | None = None) -> bool:
    """True unless a gate failed."""
    is_late = "evaluate" in steps and job.config.inputs.labels is not None
    on_rows = [step for step in steps if not (is_late and step == "evaluate")]
    with job.publishing():
        outcomes = _run_on_rows(job, on_rows, pinned, is_late) if on_rows else []
        if is_late and "score" not in steps:
            job.publish()
            with progress(job.spark, "evaluate"):
                outcomes.append(evaluate_stored_run(job, pinned))
    if job.voided:
        job.summaries.append(
            f"This voids the earlier {' and '.join(job.voided)} of run {job.run_id}. Repeat that."
        )
    if job.dry_run:
        job.summaries.append("This was a dry run: nothing was published.")
    return not any(outcome.failures for outcome in outcomes)


def _run_on_rows(
    job: Job, steps: Collection[str], pinned: str | None, then_late: bool
) -> list[Outcome]:
    apart, context, outcomes = Independence(job), None, []
    if "calibrate" in steps:
        models = load_models(SparkModelFiles(job.spark), job.config.spec)
        spec = resolved(job.config.spec, models)
        apart.use_training(training_records(models))
    else:
        record = choose_calibration(job, pinned, audits_only="score" not in steps)
        in_use = load_calibration(job, record, is_pinned=pinned is not None)
        spec, context = in_use.calibration.spec, in_use.calibration.context
        apart.use_stored("calibration", record)
    stored_types = job.history.interval_types(besides=job.run_id)
    rows = _open_inputs(job, steps, spec, context, stored_types)
    apart.check(rows)
    # Scoring is published before late labels are matched, so check those now.
    labels = read_labels(job, rows.get("scoring"), apart) if then_late else None

    if "calibrate" in steps:
        with progress(job.spark, "calibrate"):
            in_use = calibrate(job, rows["calibration"], models)
    for name in rows.keys() - {"calibration"}:
        refuse_ambiguous_gaps(job.spark, job.source(name), in_use.empty_texts)
    written = None
    if "score" in steps:
        with progress(job.spark, "score"):
            written, outcome = score(job, rows["scoring"], in_use, stored_types)
            outcomes.append(outcome)
    if "evaluate" in steps:
        with progress(job.spark, "evaluate"):
            issued = issue_for_audit(in_use.calibration, rows["evaluation"])
            is_same_input = job.config.inputs.scoring == job.config.inputs.evaluation
            if written and is_same_input and set(issued.dtypes) <= set(written.dtypes):
                issued = written.select(*map(sql_name, issued.columns))  # No model runs twice.
            outcomes.append(evaluate(job, issued, in_use, apart.doubts, len(steps) > 1))
    elif labels and written:
        job.publish()
        with progress(job.spark, "evaluate"):
            if job.dry_run:
                outcomes.append(evaluate_late(job, written, labels, in_use, apart, True))
            else:
                outcomes.append(evaluate_stored_run(job, pinned))
    return outcomes


def _open_inputs(
    job: Job,
    steps: Collection[str],
    spec: Spec,
    context: Context | None,
    stored_types: Mapping[str, str],
) -> dict[str, DataFrame]:
    """All at once, so that a mistake in the last input shows before the first step runs."""
    rows = {}
    for step in steps:
        # With late labels, the audit reads its columns from the scored rows.
        audited = step == "evaluate" or (step == "score" and job.config.inputs.labels is not None)
        needs = needs_of(spec, labelled=step != "score", audited=audited, context=context)
        if step == "calibrate":
            whole = [name for name, kind in stored_types.items() if kind_of(kind) == "bigint"]
            needs = replace(needs, whole=whole)
        elif step == "score":
            needs = replace(needs, stored=stored_types, keys=[*needs.keys, *_keys_in_sql(job)])
        frame = rows[INPUT_OF[step]] = job.read(INPUT_OF[step], needs)
        if context is None and len(steps) > 1:
            context = Context.of(with_derived(frame, spec, spec.interval_inputs), spec)
    job.refuse_overlaps(rows)
    return rows


def _keys_in_sql(job: Job) -> list[str]:
    """The late labels' key keeps the type that SQL gives it, and is otherwise only carried."""
    config = job.config
    sql = " ".join([*config.derive.values(), job.source("scoring").where or ""])
    key = underived(config, config.inputs.labels.key if config.inputs.labels else ())
    return [name for name in key if mentions(sql, name)]
