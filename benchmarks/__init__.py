"""Commands that measure Headrace. Each prints a table that the docs quote."""
