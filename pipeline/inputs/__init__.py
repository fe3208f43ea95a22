"""What every kind of data has in common: its files, its survey and its split rules."""
