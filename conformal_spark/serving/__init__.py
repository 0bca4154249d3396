"""What `Predictor` stands on: the exported file, lookup in memory, and callers' values."""
