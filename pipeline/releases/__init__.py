"""Changes what a serving folder holds: pushes, promotions, rollbacks and `gc`."""
