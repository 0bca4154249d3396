"""Calibrate, score and evaluate: any of them, in one session."""

from collections.abc import Collection, Mapping

from pyspark.sql import DataFrame

from conformal_spark.core.frames import sql_name
from conformal_spark.core.model import Model
from conformal_spark.errors import ConformalError
from conformal_spark.io.models import load_models
from conformal_spark.io.sources import Needs
from conformal_spark.settings import Config
from conformal_spark.spec import Spec
from conformal_spark.tasks.calibrate import calibrate
from conformal_spark.tasks.evaluate import evaluate, evaluate_late_labels
from conformal_spark.tasks.job import ColumnKinds, Job, needs_of
from conformal_spark.tasks.progress import progress
from conformal_spark.tasks.score import score
from conformal_spark.tasks.stored import load_calibration

INPUT_OF = {"calibrate": "calibration", "score": "scoring", "evaluate": "evaluation"}


def configured_steps(config: Config) -> list[str]:
    steps = [step for step, name in INPUT_OF.items() if getattr(config.inputs, name)]
    if config.inputs.labels:
        steps.append("evaluate")
    if not steps:
        raise ConformalError("There is nothing to run. Add `inputs.calibration` to the config.")
    return steps


def run_steps(job: Job, steps: Collection[str], pinned: str | None = None) -> bool:
    """True unless the coverage gate failed."""
    is_late = "evaluate" in steps and job.config.inputs.labels is not None
    passed = True
    if is_late and len(steps) > 1 and (labels := job.config.inputs.labels):
        # The earlier steps are published before the labels are matched, so check those now.
        job.read("labels", Needs(numbers=[job.config.label], keys=labels.key))
    if on_rows := [step for step in steps if not (is_late and step == "evaluate")]:
        with job.publishing():
            passed = _run_on_rows(job, on_rows, pinned)
    if is_late:
        with job.publishing(), progress(job.spark, "evaluate"):
            passed = evaluate_late_labels(job, pinned)
    return passed


def _run_on_rows(job: Job, steps: Collection[str], pinned: str | None) -> bool:
    if "calibrate" in steps:
        spec, made_by = job.config.spec, job.run_id
        models = load_models(job.spark, spec)
        rows = _open_inputs(job, steps, spec, models, None)
        with progress(job.spark, "calibrate"):
            calibration = calibrate(job, rows["calibration"], models)
    else:
        record = job.history.calibration_for(job.run_id, pinned)
        calibration, made_by = load_calibration(job, record), record.calibration_run
        kinds = ColumnKinds(calibration.key_kinds, record.column_types or {})
        rows = _open_inputs(job, steps, calibration.spec, calibration.models, kinds)
        if "evaluate" in steps and job.input_hash("evaluation") == record.input_hash:
            raise ConformalError(
                f"Run '{made_by}' was calibrated on this same source and filter, so evaluating "
                "on it would prove nothing. Give `inputs.evaluation` rows of its own."
            )
    written = None
    if "score" in steps:
        with progress(job.spark, "score"):
            written = score(job, rows["scoring"], calibration, made_by)
    if "evaluate" not in steps:
        return True
    with progress(job.spark, "evaluate"):
        issued = calibration.issue_for_audit(rows["evaluation"])
        is_same_input = job.config.inputs.scoring == job.config.inputs.evaluation
        if written and is_same_input and set(issued.dtypes) <= set(written.dtypes):
            issued = written.select(*map(sql_name, issued.columns))  # No model runs twice.
        return evaluate(job, issued, calibration, made_by)


def _open_inputs(
    job: Job,
    steps: Collection[str],
    spec: Spec,
    models: Mapping[str, Model],
    kinds: ColumnKinds | None,
) -> dict[str, DataFrame]:
    """All at once, so that a mistake in the last input shows before the first step runs."""
    rows = {}
    for step in steps:
        # With late labels, the audit reads its columns from the scored rows.
        audited = step == "evaluate" or (step == "score" and job.config.inputs.labels is not None)
        needs = needs_of(spec, models, labelled=step != "score", audited=audited, kinds=kinds)
        frame = rows[INPUT_OF[step]] = job.read(INPUT_OF[step], needs)
        if kinds is None:
            kinds = ColumnKinds.of(frame, spec, models)
    job.refuse_overlaps(rows)
    return rows
