"""Writes objects with each cloud's own library, so that an object appears whole or not at all.

Arrow cannot abandon an upload: closing its stream after an error stores the parts so far as the
object. It has no conditional writes either.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http import HTTPStatus
from io import BytesIO
from typing import Any, BinaryIO

from pipeline.workspace.storage import stores
from pipeline.workspace.storage.stores import StorageError

_TIMEOUT_SECONDS = 60
_BYTES_A_PART = 2**23
_CONTENT_TYPE = "application/octet-stream"


def put(url: str, source: BinaryIO) -> None:
    """Stores the whole of a seekable file. After an error the store has what it had before."""
    if url.startswith("gs://"):
        return _put_on_google(url, source)
    from boto3.s3.transfer import TransferConfig

    # The mirror already uploads several files at a time.
    transfer = TransferConfig(multipart_chunksize=_BYTES_A_PART, use_threads=False)
    bucket, key = _bucket_and_key(url)
    with _amazon_errors(url):
        client = _amazon(bucket, stores.variables_of("s3"))
        client.upload_fileobj(source, bucket, key, {"ContentType": _CONTENT_TYPE}, Config=transfer)
    return None


def put_if_absent(url: str, content: bytes) -> None:
    """Raises a `StorageError` with the status 412 if the object exists."""
    if url.startswith("gs://"):
        return _put_on_google(url, BytesIO(content), if_generation_match=0)
    bucket, key = _bucket_and_key(url)
    with _amazon_errors(url):
        client = _amazon(bucket, stores.variables_of("s3"))
        client.put_object(Bucket=bucket, Key=key, Body=content, IfNoneMatch="*")
    return None


def _bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


@cache
def _amazon(bucket: str, _made_with: stores.Variables) -> Any:
    import boto3
    from botocore.config import Config

    endpoint = stores.amazon_endpoint()
    settings = Config(
        connect_timeout=10,
        read_timeout=_TIMEOUT_SECONDS,
        retries={"mode": "standard", "max_attempts": 3},
        request_checksum_calculation="when_required",  # Not every S3 server knows the newer ones.
    )
    return boto3.Session().client(
        "s3",
        region_name=stores.opened(f"s3://{bucket}")[0].region,
        endpoint_url=_with_scheme(endpoint, "https") if endpoint else None,
        config=settings,
    )


@contextmanager
def _amazon_errors(url: str) -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

    try:
        yield
    except ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        raise StorageError.of(url, error, status) from None
    except NoCredentialsError as error:
        raise StorageError.of(url, error, HTTPStatus.UNAUTHORIZED) from None
    except (BotoCoreError, OSError) as error:
        raise StorageError.of(url, error) from None


@cache
def _google(_made_with: stores.Variables) -> Any:
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage import Client

    if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):
        options = {"api_endpoint": _with_scheme(emulator, "http")}
        return Client(None, AnonymousCredentials(), client_options=options)
    return Client(None)


def _put_on_google(url: str, source: BinaryIO, **condition: int) -> None:
    from google.api_core.exceptions import GoogleAPIError
    from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
    from google.cloud.storage.exceptions import DataCorruption
    from google.cloud.storage.retry import DEFAULT_RETRY

    bucket, key = _bucket_and_key(url)
    try:
        client = _google(stores.variables_of("gs"))
        client.bucket(bucket).blob(key, chunk_size=_BYTES_A_PART).upload_from_file(
            source,
            size=source.seek(0, os.SEEK_END),
            rewind=True,
            content_type=_CONTENT_TYPE,
            timeout=_TIMEOUT_SECONDS,
            retry=DEFAULT_RETRY.with_timeout(stores.SECONDS_OF_RETRIES),
            **condition,
        )
    except DefaultCredentialsError as error:
        raise StorageError.of(url, error, HTTPStatus.UNAUTHORIZED) from None
    except (GoogleAPIError, GoogleAuthError, DataCorruption, OSError) as error:
        raise StorageError.of(url, error, getattr(error, "code", None)) from None


def _with_scheme(endpoint: str, default: str) -> str:
    return endpoint if "://" in endpoint else f"{default}://{endpoint}"
