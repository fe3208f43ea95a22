"""Columns that are computed from others, one row at a time, inside the served graph."""
