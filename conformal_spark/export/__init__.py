"""A calibration as one file: JSON for `Predictor`, or SQL."""
