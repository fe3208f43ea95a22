"""Runs models that Headrace did not export: a team's own SavedModel, or an ONNX file."""
