"""BigQuery, through Google's own client, which gives Arrow batches."""

import os
from collections.abc import Mapping
from datetime import date
from functools import partial
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from google.cloud import bigquery, bigquery_storage

from pipeline.sql.connection import (
    Batches,
    Connection,
    ConnectionLostError,
    QueryError,
    Value,
    no_rows,
)
from trainer_module.errors import SettingError

_TYPES = {date: "DATE", int: "INT64", str: "STRING"}
_REQUEST_SECONDS = 60


class BigQuery(Connection):
    """Each query sees one snapshot, but two queries may see two."""

    def __init__(self, url: str) -> None:
        parts, is_emulated = urlsplit(url), bool(os.environ.get("BIGQUERY_EMULATOR_HOST"))
        dataset, location = parts.path.strip("/"), dict(parse_qsl(parts.query)).get("location")
        self._dataset = f"{parts.netloc}.{dataset}" if dataset else None
        try:
            login = AnonymousCredentials() if is_emulated else None
            self._client = bigquery.Client(parts.netloc, login, location=location)
            self._storage = None if is_emulated else bigquery_storage.BigQueryReadClient()
        except GoogleAuthError as error:
            raise SettingError("data.database", str(error)) from None

    def placeholder(self, name: str, value: Value) -> str:
        return f"@{name}"

    def batches(self, query: str, values: Mapping[str, Value]) -> Batches:
        bound = [bigquery.ScalarQueryParameter(n, _TYPES[type(v)], v) for n, v in values.items()]
        job = partial(
            bigquery.QueryJobConfig, query_parameters=bound, default_dataset=self._dataset
        )
        submit = partial(self._client.query, query, timeout=_REQUEST_SECONDS)
        try:
            # BigQuery has no read-only session. A dry run is free, and tells what a query would do.
            if submit(job(dry_run=True)).statement_type != "SELECT":
                raise QueryError("it must be one SELECT.")
            result = submit(job()).result()
            if result.total_rows == 0:
                yield no_rows(pa.schema({field.name: pa.string() for field in result.schema}))
            else:
                yield from result.to_arrow_iterable(self._storage)
        except (exceptions.BadRequest, exceptions.NotFound, exceptions.Forbidden) as error:
            raise QueryError(error.errors[0]["message"] if error.errors else str(error)) from None
        except (exceptions.GoogleAPIError, GoogleAuthError, OSError) as error:
            raise ConnectionLostError(str(error)) from None

    def close(self) -> None:
        self._client.close()
