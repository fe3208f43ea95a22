"""Writes the reports: one self-contained HTML page for each run, and one for the monitor."""
