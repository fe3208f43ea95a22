"""Writes a version in another format, and judges what was written against the version."""
