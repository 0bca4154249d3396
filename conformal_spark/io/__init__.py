"""Sessions, sources, model files and output tables."""
