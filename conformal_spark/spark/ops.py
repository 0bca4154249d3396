"""Rules on Spark columns."""

from pyspark.sql import functions as F

from conformal_spark.outputs.ops import Ops

SPARK = Ops(
    where=lambda condition, yes, no: F.when(F.lit(condition), yes).otherwise(no),
    minimum=lambda a, b: F.least(F.lit(a), F.lit(b)),
    maximum=lambda a, b: F.greatest(F.lit(a), F.lit(b)),
    absolute=lambda value: F.abs(F.lit(value)),
    nearest=lambda value: F.rint(F.lit(value)),
    missing=None,
)
