"""Runs: training a model from start to end, and the folder that results."""
