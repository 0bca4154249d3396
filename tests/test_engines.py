"""Every engine gives a row the same bits and the same status."""

from dataclasses import replace

import pandas as pd
import pyarrow as pa
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from conformal_spark.answers import STATUSES
from conformal_spark.export.sql import to_sql
from conformal_spark.export.sql_values import Dialect
from tests import engines
from tests.engines import bits, of_spark


def compare_engines(spark, folder, chosen, seed):
    calibration, new = engines.calibrated(spark, chosen, seed), engines.drawn(seed + 1, 150, True)
    rows = engines.on_spark(spark, new)
    scored = [row.asDict() for row in calibration.transform(rows).collect()]
    expected = bits(scored)
    in_udf = replace(calibration._fitted, spec=calibration.spec.replace(engine="pandas_udf"))
    assert of_spark(in_udf.transform(rows)) == expected

    rows.createOrReplaceTempView("new_rows")
    as_sql = spark.sql(to_sql(engines.exported(calibration), "new_rows", Dialect("spark")))
    assert of_spark(as_sql) == expected
    assert engines.in_duckdb(calibration, new) == expected

    predictor = engines.predictor_of(calibration, folder)
    given_rows = [{name: row[name] for name in ("id", *predictor.columns)} for row in scored]
    table = pa.Table.from_pylist(given_rows)
    assert bits(map(predictor.predict, given_rows)) == expected
    assert bits(predictor.predict(table).to_pylist()) == expected
    frame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    assert bits(predictor.predict(frame).to_dict("records")) == expected
    assert bits(pd.DataFrame(predictor.predict(table.to_pydict())).to_dict("records")) == expected
    return {value for row in expected.values() for value in row.values()}


def test_all_engines_agree(spark, tmp_path):
    seen = set()

    @settings(max_examples=6, phases=[Phase.explicit, Phase.generate])
    @given(chosen=engines.SETTINGS, seed=st.integers(0, 2**16))
    def agree(chosen, seed):
        seen.update(compare_engines(spark, tmp_path, chosen, seed))

    for chosen in engines.FIXED:
        agree = example(chosen=chosen, seed=0)(agree)
    agree()
    assert seen >= set(STATUSES)
