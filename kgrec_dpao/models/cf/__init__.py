"""Collaborative filtering: trained models that read the interactions alone."""
