# Widths that follow a per-row estimate of the error, for two overlapping groupings.
# After `make demo`: .venv/bin/conformal-spark run --config conf/normalized.yaml
label: systolic
method: normalized          # score: |label - prediction| / scale
prediction: pred
scale: sigma                # positive; a column or a model
alpha: [0.2, 0.1, 0.05]     # nested intervals: interval_lower_80, _90 and _95

derive:
  age_band: "CASE WHEN age >= 70 THEN '70+' ELSE 'under 70' END"
group_by: [age_band]
also_protect: [diabetic]    # guaranteed too, without crossing it with age_band
keep: [patient_id]          # the input columns to carry into `intervals`

inputs:
  calibration: {path: demo/patients.parquet, where: "split = 'cal'"}
  scoring: {path: demo/patients.parquet, where: "split = 'test'"}
  evaluation: {path: demo/patients.parquet, where: "split = 'test'"}
output: {path: out/normalized}
