CREATE TABLE spark_catalog.default.old_coverage (
  calibration_id STRING COMMENT 'Hash of the calibration\'s settings and thresholds',
  grouping STRING COMMENT 'Column names joined by commas; overall for all rows',
  group_key MAP<STRING, STRING> COMMENT 'Column name to value; null for the pool of small groups',
  segment STRING COMMENT 'The values, for people to read',
  alpha DOUBLE COMMENT 'Promised miss rate; the target coverage is 1 - alpha',
  guaranteed BOOLEAN COMMENT 'True if promised, false if only measured',
  n BIGINT COMMENT 'Rows with a label and an interval',
  n_covered BIGINT COMMENT 'Rows whose label is inside the interval',
  coverage DOUBLE COMMENT 'n_covered / n',
  coverage_low DOUBLE COMMENT 'Lower 95% Clopper-Pearson bound',
  coverage_high DOUBLE COMMENT 'Upper 95% Clopper-Pearson bound',
  n_below BIGINT COMMENT 'Labels below their interval',
  n_above BIGINT COMMENT 'Labels above their interval',
  n_unbounded BIGINT COMMENT 'Rows of n in a small or unseen group, trivially covered',
  n_no_interval BIGINT COMMENT 'Rows with unusable input; not in n',
  n_unlabelled BIGINT COMMENT 'Rows with an interval but no label yet; not in n',
  mean_width DOUBLE COMMENT 'Mean width of the finite intervals',
  interval_score DOUBLE COMMENT 'Mean Winkler score of the finite intervals; lower is better',
  p_value DOUBLE COMMENT 'Chance of so few covered rows, with calibration noise; unadjusted',
  verdict STRING COMMENT 'ok, under or too_few',
  is_worst BOOLEAN COMMENT 'The segment with the strongest evidence of under-coverage',
  conformal_run STRING COMMENT 'The run id')
USING parquet
PARTITIONED BY (conformal_run)
TBLPROPERTIES (
  'conformal_spark.format_version' = '1')
;
CREATE TABLE spark_catalog.default.old_intervals (
  id BIGINT COMMENT 'Carried over from the scoring input',
  g STRING COMMENT 'Carried over from the scoring input',
  x DOUBLE COMMENT 'Carried over from the scoring input',
  pred STRING COMMENT 'Carried over from the scoring input',
  y STRING COMMENT 'Carried over from the scoring input',
  late BOOLEAN COMMENT 'Carried over from the scoring input',
  model_prediction DOUBLE COMMENT 'Output of the model in this role',
  interval_lower DOUBLE COMMENT 'Lower end of the interval; null if the input was unusable',
  interval_upper DOUBLE COMMENT 'Upper end of the interval; null if the input was unusable',
  interval_status STRING COMMENT 'ok, pooled, empty, small_group, unseen_group or invalid_input',
  calibration_id STRING COMMENT 'Hash of the calibration\'s settings and thresholds',
  conformal_run STRING COMMENT 'The run id')
USING parquet
PARTITIONED BY (conformal_run)
TBLPROPERTIES (
  'conformal_spark.format_version' = '1')
;
CREATE TABLE spark_catalog.default.old_runs (
  calibration_id STRING COMMENT 'Hash of the calibration\'s settings and thresholds',
  calibration_run STRING COMMENT 'The run that made the calibration',
  format_version INT COMMENT 'Version of these tables\' layout',
  spec STRING COMMENT 'The spec, as JSON',
  key_types MAP<STRING, STRING> COMMENT 'Group column to type',
  model_hashes MAP<STRING, STRING> COMMENT 'Role to the SHA-256 of its model file',
  model_sources MAP<STRING, STRING> COMMENT 'Role to its model\'s path or resolved MLflow version',
  input_hash STRING COMMENT 'Hash of the input\'s name and filter',
  n_rows BIGINT COMMENT 'Rows read',
  n_invalid BIGINT COMMENT 'Rows with unusable values',
  n_written BIGINT COMMENT 'Rows written to the step\'s table',
  column_types MAP<STRING, STRING> COMMENT 'For score: of intervals. For calibrate: of the features',
  gate_failed BOOLEAN COMMENT 'For evaluate: whether the coverage gate failed',
  versions MAP<STRING, STRING> COMMENT 'Software versions',
  started_at TIMESTAMP COMMENT 'When the step began',
  finished_at TIMESTAMP COMMENT 'When the step\'s output was complete',
  conformal_run STRING COMMENT 'The run id',
  step STRING COMMENT 'calibrate, score or evaluate')
USING parquet
PARTITIONED BY (conformal_run, step)
TBLPROPERTIES (
  'conformal_spark.format_version' = '1')
;
CREATE TABLE spark_catalog.default.old_thresholds (
  calibration_id STRING COMMENT 'Hash of the calibration\'s settings and thresholds',
  grouping STRING COMMENT 'Column names joined by commas; overall for all rows',
  group_key MAP<STRING, STRING> COMMENT 'Column name to value; null for the pool of small groups',
  segment STRING COMMENT 'The values, for people to read',
  alpha DOUBLE COMMENT 'Promised miss rate; the target coverage is 1 - alpha',
  side STRING COMMENT 'both, lower or upper',
  n BIGINT COMMENT 'Calibration rows used',
  n_excluded BIGINT COMMENT 'Calibration rows left out as unusable',
  rank BIGINT COMMENT 'The threshold is the rank-th smallest score; null for a small group',
  threshold DOUBLE COMMENT 'Score threshold; infinite if there is none',
  status STRING COMMENT 'ok, small_group, pooled, or pool for the pool\'s own row',
  coverage_p05 DOUBLE COMMENT '5% point of this threshold\'s true coverage',
  coverage_p95 DOUBLE COMMENT '95% point of this threshold\'s true coverage',
  conformal_run STRING COMMENT 'The run id')
USING parquet
PARTITIONED BY (conformal_run)
TBLPROPERTIES (
  'conformal_spark.format_version' = '1')
