"""A seeded harness that injects one fault at a time into a small pipeline."""
