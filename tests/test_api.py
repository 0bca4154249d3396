"""A notebook and the job share their calibrations."""

import pytest
import yaml

from conformal_spark import ConformalError, GateFailed, calibrate, load, run
from conformal_spark.ml import ConformalEstimator, ConformalModel
from tests.support import ends, labelled, snapshot, spec, stored

ROWS = labelled({"a": range(1, 20), "b": range(1, 10)})
GROUPED = {"derive": {"G2": "upper(g)"}, "group_by": ["G2"]}


@pytest.fixture(params=["folder", "catalog"])
def output(request, tmp_path):
    prefix = "".join(filter(str.isalnum, tmp_path.name)).lower() + "_"
    in_catalog = {"database": "default", "prefix": prefix}
    return in_catalog if request.param == "catalog" else {"path": str(tmp_path / "out")}


def uppers(calibration, rows):
    return {row.g: ends(row)[1] for row in calibration.transform(rows).collect()}


def test_a_notebook_loads_the_jobs_calibration(cli, spark, source, output):
    for run_id, factor in (("v10", 2), ("v9", 1)):
        inputs = {"calibration": source("cal", ROWS.assign(y=ROWS.y * factor))}
        cli("calibrate", "--run-id", run_id, inputs=inputs, output=output, **GROUPED)
    rows = spark.createDataFrame(ROWS)
    assert uppers(load(spark, output), rows) == {"a": 36, "b": 18}
    earlier = load(spark, output, "v9")
    assert earlier.id == calibrate(rows, spec(**GROUPED)).id
    earlier.save(output, "v9")
    assert uppers(earlier, rows) == uppers(load(spark, output, "v9"), rows) == {"a": 18, "b": 9}


def test_the_job_scores_from_a_notebooks_calibration(cli, spark, source, output):
    calibrate(spark.createDataFrame(ROWS), spec(**GROUPED)).save(output, "2026-03-01")
    job = {"inputs": {"scoring": source("new", ROWS)}, "output": output}
    cli("score", **job, **GROUPED).assert_exit(0, "run 2026-03-01", "28 ok")
    cli("score", **job, **GROUPED, alpha=0.2).assert_refused("alpha is 0.2")


def test_a_calibration_is_saved_and_loaded(spark, tmp_path):
    rows, out = spark.createDataFrame(ROWS), tmp_path / "my out"
    with pytest.raises(ConformalError, match="has no calibration"):
        load(spark, out)
    calibration = calibrate(rows, spec(**GROUPED))
    calibrate(rows, spec()).save(out, "old")
    run_id = calibration.save(out)
    assert load(spark, out).id == load(spark, out, run_id).id == calibration.id
    assert uppers(load(spark, out), rows) == {"a": 18, "b": 9}
    assert len(stored(out, "thresholds")) == 3
    with pytest.raises(ConformalError, match="did not write"):
        calibration.save(stranger(tmp_path))


def stranger(folder):
    (folder / "other").mkdir()
    (folder / "other/notes.txt").write_text("mine")
    return folder / "other"


def test_a_saved_pipeline_stage_is_an_output_too(spark, tmp_path):
    rows, path = spark.createDataFrame(ROWS), str(tmp_path / "stage")
    ConformalEstimator(spec(**GROUPED)).fit(rows).save(path)
    for calibration in (load(spark, f"{path}/calibration"), ConformalModel.load(path).calibration):
        assert uppers(calibration, rows) == {"a": 18, "b": 9}


def test_a_pandas_frame_is_explained(spark):
    with pytest.raises(ConformalError, match=r"not a pandas DataFrame.*createDataFrame"):
        calibrate(ROWS, spec())


def test_the_job_runs_from_a_dict_or_a_file(spark, source, tmp_path, capsys):
    out, missed = tmp_path / "out", source("test", labelled({"a": [99] * 200}))
    inputs = {"calibration": source("cal", ROWS), "scoring": missed, "evaluation": missed}
    config = {"label": "y", "prediction": "pred", "inputs": inputs, "output": {"path": out}}
    assert run(spark, config, ["score", "calibrate"], "1") == "1"
    assert "Scored run 1" in capsys.readouterr().out
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(config | {"output": {"path": str(out)}}))
    with pytest.raises(GateFailed, match=r"Coverage 0\.0%"):
        run(spark, tmp_path / "job.yaml", run_id="2")
    assert list(stored(out, "coverage").conformal_run) == ["2"]
    before = snapshot(out)
    run(spark, config, "score", calibration="1", dry_run=True)
    with pytest.raises(ConformalError, match="one or more of"):
        run(spark, config, ["scor"])
    assert snapshot(out) == before
