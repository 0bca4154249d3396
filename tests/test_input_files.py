"""Files as people save them give the clean file's rows, or a message that names the cause."""

import datetime

import pytest

from conformal_spark.errors import ConformalError
from conformal_spark.inputs.needs import Needs
from conformal_spark.inputs.sources import read_source
from conformal_spark.settings.job import Config, Source
from conformal_spark.spark import columns
from conformal_spark.tasks.failures import explaining
from conformal_spark.tasks.job import Job
from tests.support import labelled, stored

CLEAN = """code,day,age,note,y
007,2026-03-01,70,Köln,1.5
NA,2026-03-02,8,"a, ""b""
c",NA
NO,,,,-2e3
"""
EXPECTED = [
    ("007", datetime.date(2026, 3, 1), 70, "Köln", 1.5),
    ("NA", datetime.date(2026, 3, 2), 8, 'a, "b"\nc', None),
    ("NO", None, None, None, -2000.0),
]
SEMICOLONS = CLEAN.replace(",", ";").replace("a; ", "a, ")
DAY_FIRST = CLEAN.replace("2026-03-01", "01/03/2026").replace("2026-03-02", "02/03/2026")
NEEDS = Needs(numbers=["y"], keys=["code", "day"], derive={"old": "age >= 70"})


def read(spark, tmp_path, content, **settings):
    path = tmp_path / "rows.CSV"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    inputs = {"scoring": {"path": str(path), **settings}}
    job = Job(spark, Config(label="y", prediction="pred", inputs=inputs))
    with explaining(job):
        frame = job.read("scoring", NEEDS)
        rows = frame.select(*columns.own_names(frame)).collect()
    return [tuple(row) for row in rows]


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (CLEAN, {}),
        (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), {}),
        ("\n" + CLEAN.replace("\nNO", "\n\n,,,,\nNO") + ",,,,\n\n", {}),
        (CLEAN.replace("code,day,age", "CODE, Day ,AGE").replace(",70,", ", 70 ,"), {}),
        (CLEAN.replace("-01,", "-01 00:00:00,"), {}),
        (SEMICOLONS.replace("1.5", "1,5"), {"options": {"sep": ";"}, "decimal": ","}),
        (DAY_FIRST, {"options": {"dateFormat": "dd/MM/yyyy"}}),
        (CLEAN.encode("latin-1"), {"options": {"encoding": "ISO-8859-1"}}),
    ],
)
def test_ordinary_forms_give_the_same_rows(spark, tmp_path, content, settings):
    assert read(spark, tmp_path, content, **settings) == EXPECTED


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (SEMICOLONS, {}, 'sep: ";"'),
        ("Patients, March\n" + CLEAN, {}, "remove any title"),
        (CLEAN.replace("1.5", '"1,5"'), {}, "line 2: column 'y'.*decimal"),
        (CLEAN.replace("1.5", "1,5"), {}, "line 2: .*as many fields as the header"),
        (CLEAN, {"decimal": ","}, "line 2: column 'y'"),
        (CLEAN.replace(",70,", ',"1,070",'), {}, "line 2: column 'age' has numbers in another"),
        (CLEAN.replace(",8,", ",old,"), {}, "line 3: column 'age' has values of mixed types"),
        (CLEAN.replace("-2e3", "5d"), {}, "line 5: column 'y'"),
        (DAY_FIRST, {}, "dateFormat"),
        (CLEAN.encode("latin-1"), {}, "line 2 is not in the expected encoding"),
        (CLEAN.encode("latin-1"), {"options": {"encoding": "UTF-8"}}, "line 2 .*encoding"),
        (CLEAN.encode("utf-16"), {}, "encoding"),
        (CLEAN + "Total\n", {}, "line 6: .*as many fields as the header"),
        (CLEAN + "Total,,78,,-1998.5\n", {}, "line 6 is a row of totals"),
        ("", {}, "is empty"),
    ],
)
def test_ambiguous_forms_name_the_cause(spark, tmp_path, content, settings, message):
    with pytest.raises(ConformalError, match=message):
        read(spark, tmp_path, content, **settings)


def test_a_code_column_is_typed_from_all_of_its_rows(spark, tmp_path):
    dates = "code,day,age,y\n" + "a,2026-03-01,70,1\n" * 500
    assert read(spark, tmp_path, dates)[0][1] == datetime.date(2026, 3, 1)
    assert read(spark, tmp_path, dates + "a,soon,70,1\n")[0][1] == "2026-03-01"


def test_files_with_columns_in_another_order_are_not_mixed_up(cli, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/1.csv").write_text("y,pred\n1,2\n")
    (tmp_path / "parts/2.csv").write_text("pred,y\n1,2\n")
    done = cli(
        "calibrate", inputs={"calibration": {"path": str(tmp_path / "parts"), "format": "csv"}}
    )
    assert done.code == 2
    assert "same header" in done.err


@pytest.mark.parametrize(("header", "files"), [(",y,pred,,", 1), (",y,pred,a,b", 2)])
def test_unnamed_columns_are_read(spark, tmp_path, header, files):
    for index in range(files):
        (tmp_path / f"{index}.csv").write_text(f"{header}\n0,1.5,2,,\n")
    rows = read_source(spark, Source(path=str(tmp_path), format="csv"), "1", Needs(numbers=["y"]))
    assert [row.y for row in rows.collect()] == [1.5] * files


def test_formats_mix_between_steps(cli, tmp_path):
    rows = labelled({7: range(1, 20), 8: range(1, 10)})
    rows.to_orc(tmp_path / "cal.orc")
    rows.to_csv(tmp_path / "new.tsv", sep="\t", index=False)
    rows.to_json(tmp_path / "test.jsonl", orient="records", lines=True)
    names = {"calibration": "cal.orc", "scoring": "new.tsv", "evaluation": "test.jsonl"}
    done = cli(
        "run", inputs={k: {"path": str(tmp_path / v)} for k, v in names.items()}, group_by="g"
    )
    assert done.code == 0, done.err
    intervals = stored(tmp_path / "out", "intervals")
    assert intervals.groupby("g").interval_upper.max().round().to_dict() == {7: 18, 8: 9}
    assert stored(tmp_path / "out", "coverage").n_covered.max() == 18 + 9
