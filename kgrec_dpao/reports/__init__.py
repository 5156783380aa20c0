"""Runs and studies as pages and tables."""
