"""The table reader that `run`, `predict`, `init` and `inspect` share. Imports no TensorFlow."""
