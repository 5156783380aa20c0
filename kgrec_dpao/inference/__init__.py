"""Inference: recommendations, cold start, similar items and explanations, in the data's own ids."""
