"""Conditional writes. Arrow has none, so these go through each cloud's own library."""

import os
from pathlib import Path

from pipeline.storage import mirror
from pipeline.storage.stores import opened
from trainer_module.locations import portable

_TIMEOUT_SECONDS = 60


def write_once(path: Path, content: bytes) -> bytes:
    """Returns what the object holds: `content`, or what an earlier writer put there."""
    # Looking first narrows the race on a server that ignores the condition.
    if not mirror.fetch(path):
        if create(portable(path), content):
            return content
        mirror.fetch(path)
    return path.read_bytes()


def create(url: str, content: bytes) -> bool:
    """Returns False, and writes nothing, if the object exists."""
    scheme, _, path = url.partition("://")
    bucket, _, key = path.partition("/")
    return (_on_google if scheme == "gs" else _on_amazon)(bucket, key, content)


def _on_amazon(bucket: str, key: str, content: bytes, conditional: bool = True) -> bool:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    url = f"s3://{bucket}/{key}"
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    settings = Config(
        read_timeout=_TIMEOUT_SECONDS,
        retries={"mode": "standard", "max_attempts": 5},
        request_checksum_calculation="when_required",  # Not every S3 server knows the newer ones.
    )
    condition = {"IfNoneMatch": "*"} if conditional else {}
    try:
        boto3.Session().client(
            "s3",
            region_name=opened(url)[0].region,
            endpoint_url=_with_scheme(endpoint, "https") if endpoint else None,
            config=settings,
        ).put_object(Bucket=bucket, Key=key, Body=content, **condition)
    except ClientError as error:
        code = error.response["Error"].get("Code")
        if code == "PreconditionFailed":
            return False
        if code == "ConditionalRequestConflict":  # Another write was under way, and may have won.
            return _on_amazon(bucket, key, content)
        if code == "NotImplemented" and conditional:  # Some S3 servers know no conditions.
            return _on_amazon(bucket, key, content, conditional=False)
        raise _refusal(url, error) from None
    except BotoCoreError as error:
        raise _refusal(url, error) from None
    return True


def _on_google(bucket: str, key: str, content: bytes) -> bool:
    from google.api_core.exceptions import GoogleAPIError, PreconditionFailed
    from google.auth.credentials import AnonymousCredentials
    from google.auth.exceptions import GoogleAuthError
    from google.cloud.storage import Client

    try:
        if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):
            options = {"api_endpoint": _with_scheme(emulator, "http")}
            client = Client(None, AnonymousCredentials(), client_options=options)
        else:
            client = Client(None)
        blob = client.bucket(bucket).blob(key)
        blob.upload_from_string(
            content, "application/octet-stream", if_generation_match=0, timeout=_TIMEOUT_SECONDS
        )
    except PreconditionFailed:
        return False
    except (GoogleAPIError, GoogleAuthError, OSError) as error:
        raise _refusal(f"gs://{bucket}/{key}", error) from None
    return True


def _with_scheme(endpoint: str, default: str) -> str:
    return endpoint if "://" in endpoint else f"{default}://{endpoint}"


def _refusal(url: str, error: Exception) -> mirror.StorageError:
    return mirror.StorageError(f"Cannot use {url}: {str(error).strip().rstrip('.')}.")
