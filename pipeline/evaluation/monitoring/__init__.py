"""Holds what was served against what the version was trained on, and against later labels."""
