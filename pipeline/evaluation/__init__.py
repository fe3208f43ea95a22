"""Judges models: the gate before a push, the monitor after it, and the report of both."""
