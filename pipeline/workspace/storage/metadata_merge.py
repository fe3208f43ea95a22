"""Merges two SQLite files of ML Metadata that have grown apart.

This is the one place that knows ML Metadata's tables. Its API cannot copy a record, because it sets
the time of creation itself, and that time is when a stage started.
"""

import sqlite3
from pathlib import Path

# Each file numbers its own rows, so these columns tell which two rows are the same thing.
_IDENTITIES = {
    "Type": ("name", "version", "type_kind"),
    "Context": ("type_id", "name"),
    "Execution": ("create_time_since_epoch", "type_id", "name"),
    "Artifact": ("create_time_since_epoch", "type_id", "name", "uri"),
    "Event": ("artifact_id", "execution_id", "type"),
}
_DETAILS = {
    "Context": "ContextProperty",
    "Execution": "ExecutionProperty",
    "Artifact": "ArtifactProperty",
    "Event": "EventPath",
}
_LINKS = ("TypeProperty", "ParentType", "ParentContext", "Association", "Attribution")
_REFERENCES = {
    f"{prefix}{table.lower()}_id": table for table in _IDENTITIES for prefix in ("", "parent_")
}
_UPDATED = "last_update_time_since_epoch"


def merge(other: Path, into: sqlite3.Connection) -> None:
    """Adds what only the other file has, and takes what it has updated later. No id changes."""
    into.execute("attach database ? as theirs", [str(other)])
    into.execute("begin immediate")
    with into:
        versions = "select * from main.MLMDEnv union select * from theirs.MLMDEnv"
        if len(into.execute(versions).fetchall()) != 1:
            raise sqlite3.DatabaseError("they are of different versions of ML Metadata")
        for table in _IDENTITIES:
            _merge_rows(into, table)
            if table in _DETAILS:
                _take_details(into, table)
        for table in _LINKS:
            names, values = _columns(into, table)
            into.execute(
                f"insert or ignore into main.{table} ({names}) "
                f"select {values} from theirs.{table} t"
            )


def _merge_rows(database: sqlite3.Connection, table: str) -> None:
    """Merges one table. The temporary `ids_<table>` maps their ids to ours, for later tables."""
    names, values = _columns(database, table)
    is_same = " and ".join(f"o.{name} is {_value(name)}" for name in _IDENTITIES[table])
    is_newer = f"t.{_UPDATED} > o.{_UPDATED}" if _UPDATED in names else "0"
    for statement in (
        f"create temp table ids_{table} (their_id integer primary key, our_id, is_taken)",
        f"insert or ignore into ids_{table} select t.id, o.id, {is_newer} "
        f"from theirs.{table} t join main.{table} o on {is_same}",
        # New rows are numbered after all of ours, in their own order.
        f"insert into ids_{table} select id, row_number() over (order by id) "
        f"+ (select coalesce(max(id), 0) from main.{table}), 1 "
        f"from theirs.{table} where id not in (select their_id from ids_{table})",
        f"insert or replace into main.{table} (id, {names}) select our_id, {values} "
        f"from theirs.{table} t join ids_{table} on their_id = t.id where is_taken",
    ):
        database.execute(statement)


def _take_details(database: sqlite3.Connection, table: str) -> None:
    details, owner = _DETAILS[table], f"{table.lower()}_id"
    names, values = _columns(database, details)
    taken = f"from ids_{table} where is_taken"
    database.execute(f"delete from main.{details} where {owner} in (select our_id {taken})")
    database.execute(
        f"insert or replace into main.{details} ({names}) select {values} from theirs.{details} t "
        f"where t.{owner} in (select their_id {taken}) order by t.rowid"
    )


def _columns(database: sqlite3.Connection, table: str) -> tuple[str, str]:
    """Returns, as SQL, the names of the columns but `id`, and their values in their row `t`."""
    rows = database.execute(f"pragma main.table_info({table})")
    names = [name for _, name, *_ in rows if name != "id"]
    return ", ".join(names), ", ".join(map(_value, names))


def _value(column: str) -> str:
    if table := _REFERENCES.get(column):
        return f"(select our_id from ids_{table} where their_id = t.{column})"
    return f"t.{column}"
