"""Exact order statistics of grouped scores."""
