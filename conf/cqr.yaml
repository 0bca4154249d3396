# Conformalized quantile regression: corrects a band from two quantile models.
# After `make demo`: .venv/bin/conformal-spark run --config conf/cqr.yaml
label: systolic
method: cqr                 # score: max(low - label, label - high)
low: q_lo                   # each a column or a model
high: q_hi
alpha: 0.1
tails: equal                # at most 5% of labels below, and 5% above
bounds: [0, null]           # the label's known range

derive:
  age_band: "CASE WHEN age >= 70 THEN '70+' ELSE 'under 70' END"
group_by: [age_band, sex]   # one threshold per combination
small_groups: pool          # rare combinations share a threshold
discover: [age, diabetic]   # search these for weak slices that nobody declared

inputs:
  calibration: {path: demo/patients.parquet, where: "split = 'cal'"}
  scoring: {path: demo/patients.parquet, where: "split = 'test'"}
  evaluation: {path: demo/patients.parquet, where: "split = 'test'"}
output: {path: out/cqr}
