"""The file systems behind `gs://` and `s3://`, which are Arrow's."""

import os
import re
from datetime import timedelta
from functools import cache
from http import HTTPStatus
from typing import Self
from urllib.parse import urlsplit

from pyarrow import fs

from headrace_common.errors import HeadraceError

SECONDS_OF_RETRIES = 15

_REFUSALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
_REFUSALS_IN_ARROW = re.compile(
    "ACCESS_DENIED|NO_SUCH_BUCKET|INVALID_ACCESS|SIGNATURE|PERMISSION|UNAUTH|NOT_FOUND"
)
_PREFIXES = {"gs": ("GOOGLE_", "STORAGE_EMULATOR_"), "s3": ("AWS_",)}

Variables = frozenset[tuple[str, str]]


class StorageError(HeadraceError):
    """An object store cannot be reached, or refuses."""

    status: int | None = None
    """The HTTP status of the store's answer. Arrow tells none."""

    @classmethod
    def of(cls, url: str, cause: Exception, status: int | None = None) -> Self:
        error = cls(f"Cannot use {url}: {str(cause).strip().rstrip('.')}.")
        error.status = status
        return error

    @property
    def is_refusal(self) -> bool:
        """Whether trying again is of no use."""
        return self.status in _REFUSALS or bool(_REFUSALS_IN_ARROW.search(str(self)))


def opened(url: str) -> tuple[fs.FileSystem, str]:
    """The file system, and the URL's path in it."""
    scheme, _, path = url.partition("://")
    if scheme == "gs":
        return _google(variables_of(scheme)), path
    return _amazon(path.partition("/")[0], variables_of("s3")), path


def variables_of(scheme: str) -> Variables:
    """A client keeps its endpoint and keys, so a notebook that changes them needs a new one."""
    prefixes = _PREFIXES[scheme]
    return frozenset((name, os.environ[name]) for name in os.environ if name.startswith(prefixes))


def amazon_endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def region_of(bucket: str) -> str:
    """Asks S3, because `$AWS_REGION` is the caller's region, and Arrow follows no redirect."""
    own = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if amazon_endpoint():
        return own or "us-east-1"
    try:
        return str(fs.resolve_s3_region(bucket))
    except OSError:
        if not own:
            raise
        return own  # A private network may reach only its own region.


@cache
def _google(_made_with: Variables) -> fs.FileSystem:
    limit = timedelta(seconds=SECONDS_OF_RETRIES)
    if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):
        scheme, host, *_ = urlsplit(emulator if "://" in emulator else f"http://{emulator}")
        return fs.GcsFileSystem(
            anonymous=True, scheme=scheme, endpoint_override=host, retry_time_limit=limit
        )
    return fs.GcsFileSystem(retry_time_limit=limit)


@cache
def _amazon(bucket: str, _made_with: Variables) -> fs.FileSystem:
    return fs.S3FileSystem(
        region=region_of(bucket),
        endpoint_override=amazon_endpoint(),
        request_timeout=60,
        connect_timeout=10,
    )
