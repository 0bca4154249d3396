"""A faster `predict` for tree ensembles, with identical results."""
