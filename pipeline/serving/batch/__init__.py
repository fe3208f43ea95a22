"""Batch predictions from a version."""
