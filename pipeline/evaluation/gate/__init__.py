"""Scores models on the test split and decides whether the candidate may go live."""
