"""Rebuilds an image model as a function of plain arrays, which TFLite and ONNX can hold.

The SavedModel decodes files and returns class names, and neither format has operations for that.
"""
