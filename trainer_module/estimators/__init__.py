"""Fits, calls, stores and signs a scikit-learn estimator that a team has written."""
