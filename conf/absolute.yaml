# One interval width per group, from a column of predictions.
# After `make demo`: .venv/bin/conformal-spark run --config conf/absolute.yaml
label: systolic             # what was predicted
method: absolute            # score: |label - prediction|
prediction: pred            # a column, or {model: models/point.joblib, features: [age, sex]}
alpha: 0.1                  # the miss rate: 0.1 promises 90%

derive:                     # SQL expressions; they may not read the label
  age_band: "CASE WHEN age >= 70 THEN '70+' ELSE 'under 70' END"
group_by: [age_band]        # guaranteed, each with its own threshold
segments: [sex, diabetic]   # only measured

inputs:
  calibration: {path: demo/patients.parquet, where: "split = 'cal'"}   # unseen in training
  scoring: {path: demo/patients.parquet, where: "split = 'test'"}      # needs no label
  evaluation: {path: demo/patients.parquet, where: "split = 'test'"}
output: {path: out/absolute}
