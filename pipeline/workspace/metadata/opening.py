"""Opens the ML Metadata of a root, or explains why it cannot be opened."""

import sqlite3
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

from ml_metadata import MetadataStore

from headrace_common.errors import ConfigError
from headrace_common.locations import portable
from pipeline.workspace.metadata.connection import (
    connection_config,
    create_database,
    refusal,
    require_reachable,
)
from pipeline.workspace.records.root import Root
from pipeline.workspace.records.root_format import foreign_file_error
from pipeline.workspace.storage import metadata_file


def open_store(root: Root) -> MetadataStore:
    """Opens a new connection. Do not keep it through a stage: a server may close an idle one."""
    return _on_server(root, root.database) if root.database else _in_file(root)


def _on_server(root: Root, database: str) -> MetadataStore:
    require_reachable(database)
    with suppress(RuntimeError):
        return MetadataStore(connection_config(root))
    create_database(database)
    try:
        return MetadataStore(connection_config(root))
    except RuntimeError as error:
        raise refusal(database, error) from None


def _in_file(root: Root) -> MetadataStore:
    file = root.metadata
    if metadata_file.is_foreign(file):
        raise foreign_file_error(file)  # ML Metadata would add its tables to it.
    _require_whole_once(file)
    try:
        return MetadataStore(connection_config(root))
    except RuntimeError as error:
        _require_whole(file)
        cause = str(error).strip().partition("\n")[0]
        raise ConfigError(f"Cannot open the metadata at {file}: {cause}") from None


def _require_whole(file: Path) -> None:
    if _is_damaged(file):
        raise ConfigError(
            f"The metadata at {portable(file)} is damaged. Restore the file from a backup, or move "
            "it away to start a new one. The served versions and the stages' outputs are kept, "
            "but earlier runs will no longer be listed."
        )


_require_whole_once = lru_cache(_require_whole)
"""The check, cached: it reads the whole file, and a run opens the store for every stage."""


def _is_damaged(file: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
            (verdict,) = database.execute("pragma quick_check(1)").fetchone()
            (page_size,) = database.execute("pragma page_size").fetchone()
            # SQLite would read the lost end of a last page as zeros.
            return verdict != "ok" or file.stat().st_size % page_size != 0
    except sqlite3.Error as error:  # It may also be absent, or locked.
        return error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
