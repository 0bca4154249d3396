"""Fitted models: features in, one value per row out."""
