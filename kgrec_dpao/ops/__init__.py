"""Kernels: faster forms of what the layers define, and the only use of private APIs."""
