"""Calls Vertex AI for the stages: custom training jobs, the model registry and secrets."""
