"""A faster `predict` for scikit-learn's tree ensembles, with identical results."""
