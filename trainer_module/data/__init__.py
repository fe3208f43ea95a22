"""The examples as a model sees them: their columns, tensors, arrays and texts."""
