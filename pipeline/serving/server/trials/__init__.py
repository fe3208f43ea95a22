"""Trials in the server: the candidate scores the live traffic, and may answer some of it."""
