"""The built-in tasks, one subpackage each, and what they share."""
