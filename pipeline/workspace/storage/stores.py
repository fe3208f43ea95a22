"""The clients behind `s3://` and `gs://`: each cloud's own library, under one small interface.

Arrow covers both clouds, but has no conditional writes, and cannot abandon an upload: a stream
that is closed after an error stores the parts written so far as the object.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import datetime
from functools import cache
from http import HTTPStatus
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple, Protocol, Self

from headrace_common.errors import HeadraceError

_REFUSALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
_CLIENT_VARIABLES = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_")
_TIMEOUT_SECONDS = 60
_SECONDS_OF_RETRIES = 15
_BYTES_A_PART = 2**23
_CONTENT_TYPE = "application/octet-stream"


class StorageError(HeadraceError):
    """An object store cannot be reached, or refuses a request."""

    status: int | None = None
    """The HTTP status of the store's answer, if there was one."""

    @classmethod
    def of(cls, url: str, cause: Exception, status: int | None = None) -> Self:
        error = cls(f"Cannot use {url}: {str(cause).strip().rstrip('.')}.")
        error.status = status
        return error

    @property
    def is_refusal(self) -> bool:
        """Whether trying again is of no use."""
        return self.status in _REFUSALS


class StoredObject(NamedTuple):
    key: str
    size: int
    modified: datetime
    revision: str
    """The ETag or the generation, which changes with the content."""


class Bucket(Protocol):
    """One bucket. Its methods raise the library's own errors, which `errors` translates."""

    def find(self, key: str) -> StoredObject | None: ...

    def under(self, prefix: str) -> Iterator[StoredObject]: ...

    def download(self, key: str, target: BinaryIO) -> None: ...

    def upload(self, key: str, source: BinaryIO) -> None:
        """Stores a seekable file. After an error, the bucket has what it had before."""

    def create(self, key: str, content: bytes) -> None:
        """Stores an object that must be new. Fails with the status 412 if it exists."""

    def delete(self, key: str) -> None: ...

    @staticmethod
    def errors(url: str) -> AbstractContextManager[None]:
        """Turns the library's errors into `StorageError`."""


@contextmanager
def opened(url: str) -> Iterator[tuple[Bucket, str]]:
    """Yields the URL's bucket and key. A failure in the block is raised as `StorageError`."""
    scheme, _, path = url.partition("://")
    name, _, key = path.partition("/")
    variables = frozenset(v for v in os.environ.items() if v[0].startswith(_CLIENT_VARIABLES))
    kind = BUCKETS[scheme]
    with kind.errors(url):
        yield _bucket(kind, name, (os.getpid(), variables)), key


@cache
def _bucket(kind: Any, name: str, _made_with: object) -> Bucket:
    """Keeps a client until the credentials or the endpoint change, or the process is forked."""
    return kind(name)


class _S3:
    def __init__(self, name: str) -> None:
        import boto3
        from botocore import UNSIGNED
        from botocore.config import Config

        session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        settings = Config(
            connect_timeout=10,
            read_timeout=_TIMEOUT_SECONDS,
            retries={"mode": "standard", "max_attempts": 3},
            # Not every S3 server knows the newer checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            signature_version=None if session.get_credentials() else UNSIGNED,  # Public data.
        )
        self._name = name
        self._client = session.client(
            "s3",
            region_name=session.region_name or "us-east-1",  # S3 redirects to the bucket's own.
            endpoint_url=_with_scheme(endpoint, "https") if endpoint else None,
            config=settings,
        )

    def find(self, key: str) -> StoredObject | None:
        try:
            found = self._client.head_object(Bucket=self._name, Key=key)
        except self._client.exceptions.ClientError as error:
            if _s3_status(error) != HTTPStatus.NOT_FOUND:
                raise
            return None
        if "directory" in found.get("ContentType", ""):  # Some servers have real folders.
            return None
        size, modified = found["ContentLength"], found["LastModified"]
        return StoredObject(key, size, modified, found.get("ETag", ""))

    def under(self, prefix: str) -> Iterator[StoredObject]:
        pages = self._client.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=self._name, Prefix=prefix):
            for o in page.get("Contents", ()):
                yield StoredObject(o["Key"], o["Size"], o["LastModified"], o.get("ETag", ""))

    def download(self, key: str, target: BinaryIO) -> None:
        body = self._client.get_object(Bucket=self._name, Key=key)["Body"]
        with closing(body):
            shutil.copyfileobj(body, target, _BYTES_A_PART)

    def upload(self, key: str, source: BinaryIO) -> None:
        from boto3.s3.transfer import TransferConfig

        # The mirror already uploads several files at a time.
        transfer = TransferConfig(multipart_chunksize=_BYTES_A_PART, use_threads=False)
        headers = {"ContentType": _CONTENT_TYPE}
        self._client.upload_fileobj(source, self._name, key, headers, Config=transfer)

    def create(self, key: str, content: bytes) -> None:
        self._client.put_object(Bucket=self._name, Key=key, Body=content, IfNoneMatch="*")

    def delete(self, key: str) -> None:
        self._client.delete_object(Bucket=self._name, Key=key)

    @staticmethod
    @contextmanager
    def errors(url: str) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except ClientError as error:
            raise StorageError.of(url, error, _s3_status(error)) from None
        except (BotoCoreError, OSError) as error:
            raise StorageError.of(url, error) from None


class _CloudStorage:
    def __init__(self, name: str) -> None:
        from google.auth.credentials import AnonymousCredentials
        from google.cloud.storage import Client
        from google.cloud.storage.retry import DEFAULT_RETRY

        if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):
            options = {"api_endpoint": _with_scheme(emulator, "http")}
            client = Client(None, AnonymousCredentials(), client_options=options)
        else:
            client = Client(None)
        self._bucket = client.bucket(name)
        retry = DEFAULT_RETRY.with_timeout(_SECONDS_OF_RETRIES)
        self._limits = {"timeout": _TIMEOUT_SECONDS, "retry": retry}

    def find(self, key: str) -> StoredObject | None:
        blob = self._bucket.get_blob(key, **self._limits)
        return _described(blob) if blob else None

    def under(self, prefix: str) -> Iterator[StoredObject]:
        return map(_described, self._bucket.list_blobs(prefix=prefix, **self._limits))

    def download(self, key: str, target: BinaryIO) -> None:
        self._bucket.blob(key).download_to_file(target, **self._limits)

    def upload(self, key: str, source: BinaryIO, **condition: int) -> None:
        size = source.seek(0, os.SEEK_END)
        self._bucket.blob(key, chunk_size=_BYTES_A_PART).upload_from_file(
            source, size=size, rewind=True, content_type=_CONTENT_TYPE, **self._limits, **condition
        )

    def create(self, key: str, content: bytes) -> None:
        self.upload(key, BytesIO(content), if_generation_match=0)

    def delete(self, key: str) -> None:
        self._bucket.delete_blob(key, **self._limits)

    @staticmethod
    @contextmanager
    def errors(url: str) -> Iterator[None]:
        from google.api_core.exceptions import GoogleAPIError
        from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
        from google.cloud.storage.exceptions import DataCorruption

        try:
            yield
        except DefaultCredentialsError as error:
            raise StorageError.of(url, error, HTTPStatus.UNAUTHORIZED) from None
        except (GoogleAPIError, GoogleAuthError, DataCorruption, OSError) as error:
            raise StorageError.of(url, error, getattr(error, "code", None)) from None


BUCKETS: dict[str, type[Bucket]] = {"s3": _S3, "gs": _CloudStorage}


def _s3_status(error: Any) -> int | None:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _described(blob: Any) -> StoredObject:
    return StoredObject(blob.name, blob.size, blob.updated, str(blob.generation))


def _with_scheme(endpoint: str, default: str) -> str:
    return endpoint if "://" in endpoint else f"{default}://{endpoint}"
