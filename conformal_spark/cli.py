"""The command line: arguments in, summaries and an exit code out."""

import argparse
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from conformal_spark.errors import ConformalError, executor_errors, fit_to_print, without_secrets
from conformal_spark.export.sql_values import DIALECTS
from conformal_spark.settings.yaml_file import parse_config
from conformal_spark.spark.failures import explained
from conformal_spark.spark.files import read_config
from conformal_spark.spark.session import command_session, is_tiny, start_session
from conformal_spark.tasks.compare import compare_methods
from conformal_spark.tasks.demo import demo
from conformal_spark.tasks.failures import explaining
from conformal_spark.tasks.job import Job
from conformal_spark.tasks.progress import progress, say
from conformal_spark.tasks.report import report
from conformal_spark.tasks.run import configured_steps, run_steps
from conformal_spark.version import VERSION

DONE, BAD_INPUT, GATE_FAILED = 0, 2, 3
_COMMANDS = {
    "calibrate": "compute and store thresholds",
    "score": "write an interval for every row; exit 3 if the gate fails",
    "evaluate": "measure coverage per segment; exit 3 if the gate fails",
    "run": "those of calibrate, score and evaluate whose inputs are configured",
    "train": "fit the configured models that do not exist yet",
    "compare": "try every method that the columns allow, side by side",
    "report": "write an evaluated run as one HTML file",
    "export": "write a calibration as JSON, for Predictor, or as one SQL SELECT",
}
_DEFAULT_RUN = {"report": "the evaluated run whose id sorts last", "export": "the newest"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "conformal-spark", description="Exact per-group conformal prediction intervals on Spark."
    )
    parser.add_argument("--version", action="version", version=VERSION)
    parser.set_defaults(calibration=None, dry_run=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in _COMMANDS.items():
        add = commands.add_parser(name, help=purpose, description=purpose).add_argument
        add("--config", required=True, metavar="FILE", help="the YAML settings")
        add("--run-id", metavar="ID", help=f"default: {_DEFAULT_RUN.get(name, 'the UTC time')}")
        add("--set", action="extend", nargs="+", default=[], metavar="KEY=VALUE", help="override")
        if name in ("score", "evaluate", "export"):
            add("--calibration", metavar="RUN_ID", help="default: the last id up to this one")
        if name in ("calibrate", "score", "evaluate", "run"):
            add("--dry-run", action="store_true", help="do everything but publish")
        if name == "train":
            add("--overwrite", action="store_true", help="also replace existing model files")
        if name == "report":
            add("--html", required=True, metavar="FILE", help="where to write the page")
        if name == "export":
            add("--to", required=True, metavar="FILE", help="ends in .json or .sql")
            add("--table", metavar="NAME", help="for .sql: the table or view to score")
            add("--dialect", type=str.lower, choices=DIALECTS, help="for .sql (default: spark)")
    shown = commands.add_parser("demo", help="run the whole job on generated patients")
    shown.add_argument("--folder", default="demo", help="where to write (default: demo)")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with executor_errors():
            return _execute(options)
    except Exception as error:
        known = error if isinstance(error, ConformalError) else explained(error)
        if known is None:
            sys.excepthook = _print_crash
            raise
        say(f"conformal-spark: {known}")
        return BAD_INPUT


def _print_crash(kind: type, error: BaseException, stack: object) -> None:
    say(without_secrets("".join(traceback.format_exception(error))))


def _execute(options: argparse.Namespace) -> int:
    if options.command == "demo":
        for summary in demo(start_session({}, tiny=True), options.folder):
            _show(summary)
        return DONE
    passed = True
    with _job(options) as job, explaining(job):
        if options.command in ("train", "compare", "report", "export"):
            with progress(job.spark, options.command):
                _run_tool(job, options)
        else:
            steps = configured_steps(job.config) if options.command == "run" else [options.command]
            passed = run_steps(job, steps, options.calibration)
    for summary in job.summaries:
        _show(summary)
    return DONE if passed else GATE_FAILED


def _run_tool(job: Job, options: argparse.Namespace) -> None:
    if options.command == "train":
        from conformal_spark.tasks.train import train  # scikit-learn is slow to import.

        train(job, options.overwrite)
    elif options.command == "compare":
        compare_methods(job)
    elif options.command == "export":
        from conformal_spark.tasks.export import export  # So is sqlglot.

        export(job, options.to, options.calibration, options.table, options.dialect)
    else:
        report(job, options.run_id, options.html)


@contextmanager
def _job(options: argparse.Namespace) -> Iterator[Job]:
    config = parse_config(read_config(options.config), options.config, options.set)
    paths = [source.path for _, source in config.inputs if source]
    uses_catalog = None in paths or bool(config.output and config.output.database)
    # Late labels, reports and exports read stored output, whose size the inputs do not tell.
    tiny = is_tiny(paths) and not (config.inputs.labels or options.command in ("report", "export"))
    with command_session(config.spark, uses_catalog, tiny) as spark:
        yield Job(spark, config, options.run_id, options.dry_run)


def _show(summary: str) -> None:
    # A scheduler's stdout may be ASCII, and a group's name must not crash a finished job.
    encoding = sys.stdout.encoding or "utf-8"
    text = fit_to_print(summary).encode(encoding, "backslashreplace").decode(encoding)
    print(text, end="\n\n", flush=True)
