"""Which encoding some bytes are in."""

import codecs

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def guess_encoding(start: bytes, is_whole: bool) -> str:
    for mark, name in _MARKS.items():
        if start.startswith(mark):
            return name
    first = start[:4096]
    even, odd = first[0::2].count(0), first[1::2].count(0)
    if abs(even - odd) > len(first) / 5:
        return "utf-16-be" if even > odd else "utf-16-le"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start, final=is_whole)
    except UnicodeDecodeError:
        # UTF-8 that is damaged in one place still has valid sequences in others.
        return "cp1252" if start.decode("utf-8", "ignore").isascii() else "utf-8"
    return "utf-8"
