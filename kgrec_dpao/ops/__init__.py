"""Kernels: faster forms of what the layers and the scorers define."""
