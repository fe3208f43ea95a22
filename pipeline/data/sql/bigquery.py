"""BigQuery, through Google's own client, which gives Arrow batches."""

import os
from functools import partial
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from google.cloud import bigquery, bigquery_storage

from headrace_common.errors import HeadraceError, SettingError
from pipeline.data.sql.connection import (
    Batches,
    Connection,
    ConnectionLostError,
    QueryError,
    no_rows,
)

_REQUEST_SECONDS = 60


class BigQuery(Connection):
    """A connection to BigQuery. Unlike on other databases, two queries may see different data."""

    dialect = "bigquery"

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

    def batches(self, query: str) -> Batches:
        job = partial(bigquery.QueryJobConfig, default_dataset=self._dataset)
        submit = partial(self._client.query, query, timeout=_REQUEST_SECONDS)
        try:
            # BigQuery has no read-only session. A dry run is free, and tells what a query would do.
            if submit(job(dry_run=True)).statement_type != "SELECT":
                raise QueryError("it must be one SELECT.")
            result = submit(job()).result()
            if result.total_rows == 0:
                yield no_rows(pa.schema({field.name: pa.string() for field in result.schema}))
            else:
                intervals = [
                    field.name for field in result.schema if field.field_type == "INTERVAL"
                ]
                for rows in result.to_arrow_iterable(self._storage):
                    yield _with_typed_nulls(rows, intervals)
        except (exceptions.GoogleAPIError, GoogleAuthError, OSError) as error:
            raise _as_headrace_error(error) from None

    def close(self) -> None:
        self._client.close()


def _with_typed_nulls(rows: pa.RecordBatch, intervals: list[str]) -> pa.RecordBatch:
    """Restores an interval column's type, which the REST client drops in a page of nulls."""
    for index, field in enumerate(rows.schema):
        if field.name in intervals and field.type == pa.null():
            nulls = pa.nulls(len(rows), pa.month_day_nano_interval())
            rows = rows.set_column(index, field.name, nulls)
    return rows


def _as_headrace_error(error: Exception) -> HeadraceError:
    """Translates a client's error. Its details are dicts from REST, but errors from gRPC."""
    details = [detail for detail in getattr(error, "errors", ()) if isinstance(detail, dict)]
    first = details[0] if details else {}
    words = first.get("message") or str(error)
    is_refusal = isinstance(
        error, exceptions.BadRequest | exceptions.NotFound | exceptions.Forbidden
    )
    if is_refusal and first.get("reason") != "rateLimitExceeded":
        return QueryError(words)
    return ConnectionLostError(words)
