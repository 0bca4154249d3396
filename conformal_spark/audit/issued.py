"""Labelled rows with their answers: the one meaning of judged, unbounded and missed."""

import math
import operator
from functools import reduce

from pyspark.sql import Column
from pyspark.sql import functions as F

from conformal_spark.answers import UNBOUNDED
from conformal_spark.settings.spec import Spec
from conformal_spark.spark.ops import SPARK


class Issued:
    """Columns about the answers at one alpha, for a frame that has `spec.answer_columns`."""

    def __init__(self, spec: Spec, level: int, label: Column) -> None:
        output = spec.output_kind
        parts = {part: F.col(name) for part, name in spec.answer_columns[level].items()}
        has_answer = parts[output.parts[0]].isNotNull()
        self.is_judged = (F.abs(label) < math.inf) & has_answer
        self.is_unusable = ~has_answer | (F.abs(label) == math.inf)
        self.is_unbounded = parts["status"].isin(*UNBOUNDED)
        self.misses = output.misses(parts, label)
        self.is_missed = reduce(operator.or_, self.misses.values())
        self.size = output.size(parts)
        self.overshoot = output.overshoot(SPARK, parts, label)
