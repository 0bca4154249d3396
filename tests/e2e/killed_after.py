"""killed_after.py N ARGUMENTS: the CLI, with SIGKILL to Python and Java after N file changes."""

import itertools
import os
import signal
import sys

from pyspark.sql import DataFrameWriter

from conformal_spark.cli import main
from conformal_spark.spark.hadoop import HadoopPath

changes = itertools.count(1)


def fatal(change):
    def changed(*arguments):
        change(*arguments)
        if next(changes) == int(sys.argv[1]):
            os.killpg(os.getpid(), signal.SIGKILL)

    return changed


DataFrameWriter.parquet = fatal(DataFrameWriter.parquet)
HadoopPath.move_to = fatal(HadoopPath.move_to)
sys.exit(main(sys.argv[2:]))
