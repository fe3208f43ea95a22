"""Reads the YAML config into typed, frozen objects."""
