"""Closed-form models, which are fitted without gradient descent."""
