"""Statistics, schemas, and the checks that new data must pass."""
