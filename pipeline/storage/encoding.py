"""Which encoding some bytes are in."""

import codecs

# When it is free to choose, chardet misreads short Western text such as "£5".
_CANDIDATES = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def encoding_of(content: bytes) -> str:
    import chardet

    found = chardet.detect(content, include_encodings=_CANDIDATES, max_bytes=len(content) + 1)
    return codecs.lookup(found["encoding"] or "utf-8").name
