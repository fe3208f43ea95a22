"""Metrics as sums over rows, in NumPy. Training, `evaluate` and the gate all use these."""
