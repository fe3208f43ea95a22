"""Detects the text encoding of a file's bytes."""

import codecs
import re

# When it is free to choose, chardet misreads short Western text such as "£5".
_CANDIDATES = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_CODE_PAGES = (
    *(f"cp{number}" for number in (*range(1250, 1258), 850, 874, 932, 949)),
    *("gb18030", "big5hkscs", "koi8-r", "mac-roman"),
)
_MOST_WORDS = 500
_LEAST_CONFIDENCE = 0.015
"""Guesses below this rest on a sign or two, such as °C, which fit many code pages."""


def encoding_of(content: bytes) -> str:
    import chardet

    found = chardet.detect(content, include_encodings=_CANDIDATES, max_bytes=len(content) + 1)
    return codecs.lookup(found["encoding"] or "utf-8").name


def likelier_code_page(content: bytes) -> str | None:
    """Returns a code page that fits far better than Windows-1252, which takes almost any bytes."""
    import chardet

    found = re.findall(rb"(?<![A-Za-z])[A-Za-z]*+[\x80-\xff][A-Za-z\x80-\xff]*+", content)
    words = b" ".join(list(dict.fromkeys(found))[:_MOST_WORDS])
    guesses = chardet.detect_all(words, ignore_threshold=True, include_encodings=_CODE_PAGES)
    readings = {words.decode(g["encoding"] or "cp1252", "replace"): g for g in reversed(guesses)}
    western, best = readings.get(words.decode("cp1252", "replace")), guesses[0]
    bar = _LEAST_CONFIDENCE
    if western:  # Turkish that is read as Windows-1252 passes for poor Icelandic.
        bar = max(bar, western["confidence"] * (1.5 if western["language"] == "is" else 3))
    return best["encoding"] if best["confidence"] > bar else None
