"""Converts cells to typed values: numbers, dates, times and quantities."""
