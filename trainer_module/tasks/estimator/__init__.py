"""The task of a scikit-learn estimator that a team has written."""
