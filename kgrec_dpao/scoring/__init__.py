"""Scorers and ranking. This package needs only NumPy and SciPy, so serving needs no torch."""
