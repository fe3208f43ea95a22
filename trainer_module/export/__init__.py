"""Writes a trained model as a SavedModel, and calls one that was written."""
