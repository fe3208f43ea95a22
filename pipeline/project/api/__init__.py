"""The Python API, which the `headrace` package exports."""
