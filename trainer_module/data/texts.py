"""Constants that the table reader and the text models share."""

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""The scripts that put no spaces between words, for a character class of RE2."""

MOST_CHARACTERS = 20_000
"""How much of one cell the models read."""
