"""`headrace predict`: reads files, calls a model on them, and writes the predictions."""
