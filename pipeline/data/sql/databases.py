"""Opens the connection for `data.database`. Each driver is imported only when it is used."""

from contextlib import closing
from pathlib import Path

from headrace_common.errors import SettingError
from pipeline.data.sql.connection import Connection
from pipeline.workspace.config.data import Data
from pipeline.workspace.config.database import file_of
from pipeline.workspace.config.document import expanded


def connect(url: str | None, folder: str | None, data: Data | None = None) -> closing[Connection]:
    """Connects to `url`, or to an in-memory DuckDB if that is None.

    Paths in a query on files are relative to `folder`, and `data` says how to read those files.
    """
    file = file_of(url)
    if file and not Path(file).is_file():
        raise SettingError("data.database", f"there is no file {file}.")
    if url is None or file:
        from pipeline.data.sql.embedded import DuckDb, Sqlite

        path = Path(file) if file else None
        if path and url and url.startswith("sqlite"):
            return closing(Sqlite(path))
        return closing(DuckDb(path, folder, data or Data.model_construct()))
    url, problems = expanded(url, "data.database")
    if problems:
        raise problems[0]
    if url.startswith("bigquery:"):
        from pipeline.data.sql.bigquery import BigQuery

        return closing(BigQuery(url))
    if not url.startswith(("postgresql://", "postgres://")):
        raise SettingError("data.database", "a URL with a password must start with postgresql://.")
    from pipeline.data.sql.postgresql import PostgreSql

    return closing(PostgreSql(url))
