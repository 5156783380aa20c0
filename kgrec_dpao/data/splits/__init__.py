"""Dividing events into training, validation and test parts."""
