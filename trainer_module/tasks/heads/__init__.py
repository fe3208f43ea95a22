"""One head for each kind of label: a class, a number, a list of tags, or several labels."""
