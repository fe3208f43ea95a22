"""The file systems behind `gs://` and `s3://`, which are Arrow's."""

import os
from datetime import timedelta
from functools import cache
from urllib.parse import urlsplit

from pyarrow import fs

_SECONDS_OF_RETRIES = 15

Variables = frozenset[tuple[str, str]]


def opened(url: str) -> tuple[fs.FileSystem, str]:
    """The file system, and the URL's path in it."""
    scheme, _, path = url.partition("://")
    if scheme == "gs":
        return _google(_variables("GOOGLE_", "STORAGE_EMULATOR_")), path
    return _amazon(path.partition("/")[0], _variables("AWS_")), path


def _variables(*prefixes: str) -> Variables:
    """A client keeps its endpoint and keys, so a notebook that changes them needs a new one."""
    return frozenset((name, os.environ[name]) for name in os.environ if name.startswith(prefixes))


@cache
def _google(_made_with: Variables) -> fs.FileSystem:
    limit = timedelta(seconds=_SECONDS_OF_RETRIES)
    if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):
        scheme, host, *_ = urlsplit(emulator if "://" in emulator else f"http://{emulator}")
        return fs.GcsFileSystem(
            anonymous=True, scheme=scheme, endpoint_override=host, retry_time_limit=limit
        )
    return fs.GcsFileSystem(retry_time_limit=limit)


@cache
def _amazon(bucket: str, _made_with: Variables) -> fs.FileSystem:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
    return fs.S3FileSystem(
        region=region,
        endpoint_override=endpoint,
        request_timeout=60,
        connect_timeout=10,
        background_writes=False,
    )
