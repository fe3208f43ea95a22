"""Maps `gs://` and `s3://` URLs to paths in a local mirror. Code uses paths; records keep URLs."""

import os
import re
from contextlib import suppress
from pathlib import Path

MIRROR = "headrace-mirror"
_URL = re.compile(r"(gs|s3)://(.+)", re.DOTALL)
_MIRRORED = re.compile(rf".*?/{MIRROR}/(gs|s3)/(.+)", re.DOTALL)


def resolved(location: str | Path) -> Path:
    """Returns a URL's path in the mirror. A local path is returned as it is."""
    if not (url := _URL.fullmatch(str(location))):
        return Path(location)
    with suppress(OSError):  # Whatever writes there reports that it cannot.
        _mirror().mkdir(0o700, parents=True, exist_ok=True)  # It holds what the store guards.
        _mirror().chmod(0o700)
    return _mirror() / url[1] / os.path.normpath(f"/{url[2]}").lstrip("/")


def url_of(path: str | Path) -> str | None:
    """Returns the URL of a path in the mirror, or None for any other path."""
    found = _MIRRORED.fullmatch(str(path))
    return f"{found[1]}://{found[2]}" if found else None


def portable(path: str | Path) -> str:
    """Returns the URL of a path in the mirror, which holds on any machine, or else the path."""
    return url_of(path) or str(path)


def with_urls(text: str) -> str:
    """Replaces the mirror's paths in a message by their URLs."""
    return re.sub(rf"{re.escape(str(_mirror()))}/(gs|s3)/", r"\1://", text)


def _mirror() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.path.abspath(os.environ.get("HEADRACE_CACHE") or cache), MIRROR)
