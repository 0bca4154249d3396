"""Fit thresholds on Spark, and give them to rows."""
