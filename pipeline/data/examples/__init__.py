"""Writes the input as split Parquet, in parts that later runs reuse."""
