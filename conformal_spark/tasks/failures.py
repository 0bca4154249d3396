"""After a failure, find what the user needs to know: the line, or the expression at fault."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pyspark.sql import DataFrame

from conformal_spark.errors import ConformalError, executor_errors, fit_to_print
from conformal_spark.inputs.lines import MARK
from conformal_spark.inputs.opening import line_of
from conformal_spark.spark import columns
from conformal_spark.spark.derive import with_derived
from conformal_spark.spark.failures import bad_value, explained
from conformal_spark.tasks.job import Job


@contextmanager
def explaining(job: Job) -> Iterator[None]:
    try:
        with executor_errors():
            yield
    except ConformalError as error:
        raise ConformalError(MARK.sub(partial(_place, job), str(error))) from None
    except Exception as error:
        if bad_value(error) and (blamed := next(_failing_expressions(job), None)):
            raise ConformalError(blamed) from None
        if known := explained(error):
            raise known from None
        raise


def _place(job: Job, mark: re.Match[str]) -> str:
    before, name = mark.string[: mark.start()], bytes.fromhex(mark.group(1)).decode()
    for _, source in job.config.inputs:
        if source and before.endswith(fit_to_print(source.name)):
            return line_of(job.spark, source, name, int(mark.group(2)))
    return ""


def _failing_expressions(job: Job) -> Iterator[str]:
    """Run the user's expressions one by one. If none fails, the fault is ours."""
    for name, read in job.watched.items():
        try:
            _compute(read().selectExpr("1"))
        except Exception as error:
            if cause := bad_value(error):
                yield (
                    f"inputs.{name}: `where` fails on a value ({cause}). Check it against the "
                    f"columns' types and the run id '{job.run_id}'; try_cast gives null instead."
                )
            continue
        frame = with_derived(read(), job.config.spec, ())
        for derived in filter(partial(columns.has_column, frame), job.config.derive):
            try:
                _compute(frame.select(columns.column(frame, derived)))
            except Exception as error:
                if cause := bad_value(error):
                    yield (
                        f"derive.{derived} fails on a row of inputs.{name} ({cause}). Use a wider "
                        "type, or try_cast, try_divide and the like, which give null instead."
                    )


def _compute(rows: DataFrame) -> None:
    rows.write.format("noop").mode("append").save()
