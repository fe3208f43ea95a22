"""Vertex AI: the pipeline spec, its submission, custom training jobs and the model registry."""
