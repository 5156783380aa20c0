"""Trained models that also read the knowledge graph."""
