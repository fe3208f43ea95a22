"""Converts the served TensorFlow graph of a table's model to standard ONNX operators."""
