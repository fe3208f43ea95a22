"""Lineage: what a version was made from, and how two runs differ. It imports no TensorFlow."""
