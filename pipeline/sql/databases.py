"""Picks the connection for `data.database`. Each driver is imported only by those who use it."""

from contextlib import closing
from pathlib import Path

from pipeline.config.data import Data
from pipeline.config.database import file_of
from pipeline.config.document import expanded
from pipeline.sql.connection import Connection
from trainer_module.errors import SettingError


def connect(url: str | None, folder: str | None, data: Data | None = None) -> closing[Connection]:
    """`folder` is where the paths in a query on files start, and `data` says how to read them."""
    file = file_of(url)
    if file and not Path(file).is_file():
        raise SettingError("data.database", f"there is no file {file}.")
    if url is None or file:
        from pipeline.sql.embedded import DuckDb, Sqlite

        path = Path(file) if file else None
        if path and url and url.startswith("sqlite"):
            return closing(Sqlite(path))
        return closing(DuckDb(path, folder, data or Data.model_construct()))
    url, problems = expanded(url, "data.database")
    if problems:
        raise problems[0]
    if url.startswith("bigquery:"):
        from pipeline.sql.bigquery import BigQuery

        return closing(BigQuery(url))
    if not url.startswith(("postgresql://", "postgres://")):
        raise SettingError("data.database", "a URL with a password must start with postgresql://.")
    from pipeline.sql.postgresql import PostgreSql

    return closing(PostgreSql(url))
