"""Opens ML Metadata, and reads the runs that it has recorded. It imports no TensorFlow."""
