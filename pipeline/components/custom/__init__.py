"""Adds a user's own TFX components, and stock ones, to the pipeline."""
