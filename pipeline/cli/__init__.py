"""The `headrace` command. It parses arguments and prints results."""
