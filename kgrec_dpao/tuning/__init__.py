"""Hyperparameter search on validation, shared by ``tune``, ``compare`` and ``auto``."""
