"""What one would submit without conformal-spark: the best peers, or for `copy` only the I/O."""

import sys

import peers
from pyspark.sql import SparkSession

mode, out, *inputs = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()
if mode == "copy":
    spark.read.parquet(inputs[0]).write.parquet(f"{out}/copy")
else:
    calibration, scoring = map(spark.read.parquet, inputs)
    getattr(peers, mode)(calibration, ["g"]).write.parquet(f"{out}/thresholds")
    intervals = peers.joined_intervals(scoring, spark.read.parquet(f"{out}/thresholds"))
    peers.tagged(intervals).write.parquet(f"{out}/intervals")
    groupings = [[], ["g"], ["region"], ["channel"], ["month"]]
    peers.coverage_by_group_by(intervals, groupings).write.parquet(f"{out}/coverage")
