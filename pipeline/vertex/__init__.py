"""What a stage asks of Vertex AI: custom training jobs and the model registry."""
