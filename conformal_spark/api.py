"""The job, from Python."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from pyspark.sql import SparkSession

from conformal_spark.errors import ConformalError, GateFailed, fit_to_print, listed
from conformal_spark.settings.yaml_file import parse_config
from conformal_spark.spark.files import read_config
from conformal_spark.spark.session import has_jvm, with_settings
from conformal_spark.tasks.failures import explaining
from conformal_spark.tasks.job import Job
from conformal_spark.tasks.run import INPUT_OF, configured_steps, run_steps


def run(
    spark: SparkSession,
    config: str | os.PathLike[str] | Mapping[str, Any],
    steps: str | Iterable[str] | None = None,
    run_id: str | None = None,
    *,
    calibration: str | None = None,
    dry_run: bool = False,
) -> str:
    """Run the job in this session, print its summary, and return the run id.

    `config` is a YAML file, or its content as a dict. `steps` are any of calibrate, score and
    evaluate; by default those whose inputs are configured. `calibration` and `dry_run` are the
    commands' options. A failed gate raises `GateFailed`, after the output is written.
    """
    if not has_jvm(spark):
        raise ConformalError(
            "`run` needs a session with a JVM. On Spark Connect, use `calibrate`, `load` and the "
            "calibration's own methods."
        )
    if isinstance(config, Mapping):
        content = json.dumps(config, default=str, ensure_ascii=False).encode()
        settings = parse_config(content, "The config")
    else:
        settings = parse_config(read_config(os.fspath(config), spark), os.fspath(config))
    chosen = configured_steps(settings) if steps is None else _in_order(steps)
    if calibration is not None and "calibrate" in chosen:
        raise ConformalError("A run that calibrates cannot pin a calibration. Choose its `steps`.")
    job = Job(spark, settings, run_id, dry_run)
    with with_settings(spark, settings.spark), explaining(job):
        passed = run_steps(job, chosen, calibration)
    summary = fit_to_print("\n\n".join(job.summaries))
    if not passed:
        raise GateFailed(summary)
    print(summary)
    return job.run_id


def _in_order(steps: str | Iterable[str]) -> list[str]:
    wanted = {steps} if isinstance(steps, str) else set(steps)
    if not wanted or not wanted <= INPUT_OF.keys():
        raise ConformalError(f"`steps` must be one or more of {listed(INPUT_OF)}.")
    return [step for step in INPUT_OF if step in wanted]
