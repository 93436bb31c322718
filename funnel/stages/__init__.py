"""Orthant probabilities, the likelihood, the estimators, and the fitted model with its file."""
