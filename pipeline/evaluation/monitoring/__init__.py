"""The monitor compares what a version served with its training data, and with later labels."""
