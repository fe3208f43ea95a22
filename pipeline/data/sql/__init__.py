"""Queries as a source: the databases, and the snapshots of their rows."""
