"""Ranks and tests, without Spark."""
