"""The one table reader behind `run`, `predict`, `init` and `inspect`. No TensorFlow here."""
