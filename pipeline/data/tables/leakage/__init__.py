"""Finds what would make a test score too good: dependent rows, and leaks of the label."""
