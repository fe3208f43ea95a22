"""Runs the pipeline on this machine, on Airflow or on Vertex AI."""
