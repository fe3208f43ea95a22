"""What the reader and the models of text agree on about a text."""

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""Those that put no spaces between words, for a character class of RE2."""

MOST_CHARACTERS = 20_000
"""How much of one cell the models read."""
