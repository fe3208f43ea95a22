"""Decodes annotations and lists of classes, which tools often write in the machine's code page."""

import codecs
import re
from contextlib import suppress
from pathlib import Path

from headrace_common.errors import DataError
from pipeline.workspace.storage.encoding import encoding_of, likelier_code_page

_ADVICE = "Convert it to UTF-8, or name its encoding in data.encoding"
_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["']([\w.-]+)""")
_LETTER, _SIGN = "[À-ÖØ-öø-ÿŒœŠšŸŽž]", "[¢-¨¬¯±³\xb8¹¼-¿]"
# A class or two are too few for statistics, but no Western word looks like this.
_GARBLED = re.compile(rf"\b{_LETTER}{{3,}}\b|{_LETTER}{_SIGN}|{_SIGN}{_LETTER}|[a-z][³¹¿][a-z]")
_FOREIGN_WORD = re.compile(r"[A-Za-z]{0,20}[^\0-\x7f]\w{0,20}")


class Texts:
    """Decodes text files by `data.encoding`, or by a guess where that is not set."""

    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding
        self.notes: list[str] = []
        """A note on the first text that was assumed to be Windows-1252."""

    def of(self, path: Path) -> str:
        try:
            return self.decoded(path.read_bytes(), str(path))
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}.") from None

    def decoded(self, content: bytes, what: str) -> str:
        """Decodes a text, which messages call `what`. XML's declaration beats `data.encoding`."""
        if content.isascii() and b"\0" not in content:
            return content.decode()
        found, stated = encoding_of(content), _declared(content) or self._encoding
        if stated and stated.startswith("utf") and found != "cp1252":
            stated = None  # Each file shows which form of Unicode it has.
        choices = [found] if not stated else [stated] if found == "cp1252" else [stated, found]
        readings = []
        for encoding in choices:
            with suppress(UnicodeError):
                readings.append(content.decode(encoding))
        if not readings:
            raise DataError(f"{what} is not {stated or 'UTF-8'} text. {_ADVICE}.")
        if found == "cp1252" and not stated:
            self._require_western(content, readings[0], what)
        # A set may mix Unicode files with others, and a code page makes more characters of those.
        # But a character or two of a double-byte code page can be valid UTF-8 by chance.
        return min(readings, key=len).removeprefix("\ufeff")

    def _require_western(self, content: bytes, text: str, what: str) -> None:
        word = next(iter(_FOREIGN_WORD.findall(text)), "")
        if (other := likelier_code_page(content)) or _GARBLED.search(text):
            guess = f" It may be {other}." if other else ""
            raise DataError(
                f'{what} is not UTF-8, and as Western text it gives "{word}". {_ADVICE}.{guess}'
            )
        self.notes = self.notes or [
            f'{what} is not UTF-8, and is read as Windows-1252, which gives "{word}". '
            "If that is wrong, set data.encoding, such as cp1250 or cp1251."
        ]


def _declared(content: bytes) -> str | None:
    """Returns the encoding that an XML file declares, if it can be trusted.

    Tools declare UTF-8 whatever they write, and GB2312 for its larger successors.
    """
    with suppress(LookupError):
        if found := _DECLARATION.match(content):
            "".encode(name := codecs.lookup(found[1].decode()).name)
            return None if name.startswith(("utf", "ascii")) else name.replace("gb2312", "gb18030")
    return None
