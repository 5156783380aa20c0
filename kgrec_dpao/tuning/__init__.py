"""Hyperparameter search on validation, for ``tune`` and ``compare``."""
