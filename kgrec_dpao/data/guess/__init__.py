"""Proposing a ``TableSpec`` from the names and cells of a table."""
