"""Reads tables, queries and images, splits them into examples, and validates them."""
