"""PostgreSQL, through ADBC, which streams a query's rows by binary COPY."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import pyarrow as pa
from adbc_driver_postgresql import StatementOptions, dbapi

from headrace_common.errors import SettingError
from pipeline.data.sql.connection import (
    AS_WRITTEN,
    Batches,
    Connection,
    ConnectionLostError,
    QueryError,
    no_rows,
    require_distinct,
)
from pipeline.workspace.config.database import DATA_PASSWORD_VARIABLE

# Without keepalives, a peer that has vanished would be awaited for hours.
_DEFAULTS = {"connect_timeout": "20", "keepalives_idle": "30", "keepalives_interval": "10"}
_REFUSAL = re.compile(r"authentication failed|does not exist|no password supplied|pg_hba|invalid ")
_TRANSIENT_STATES = ("08", "40", "53", "57", "58")
_PLAIN = "bool|int[248]|float[48]|text|varchar|bpchar|name"
_CONVERSIONS = {
    "numeric": "trim_scale({})::text",
    "money": "trim_scale({}::numeric)::text",
    "interval": "extract(epoch from {})::float8",
    **dict.fromkeys(("time", "timetz"), "{}::time::text"),
    # ADBC cannot carry infinity. The reader takes any date after 9999 for missing, and counts it.
    **dict.fromkeys(
        ("date", "timestamp", "timestamptz"),
        "case when {0} = '-infinity' or {0} > '10000-01-01' then '10000-01-01' else {0} end",
    ),
}


class PostgreSql(Connection):
    dialect = "postgres"

    def __init__(self, url: str) -> None:
        address, self._password = _without_login(url)
        try:
            self._connection = dbapi.connect(address, autocommit=True)
        except dbapi.Error as error:
            if not _REFUSAL.search(words := self._message(error)):
                raise ConnectionLostError(words) from None
            advice = f"Check the address, the user and ${DATA_PASSWORD_VARIABLE}."
            raise SettingError("data.database", f"{words}\n{advice}") from None
        # Otherwise a span's day would start at midnight in the server's zone.
        self._run("set time zone 'UTC'")
        self._run("begin isolation level repeatable read read only")

    def batches(self, query: str) -> Batches:
        source = f"(\n{query}\n) as q"
        names = self._run(f"select * from {source} limit 0").column_names
        require_distinct(names)
        source += f" ({', '.join(f'c{index}' for index in range(len(names)))})"
        kinds = self._types(source, len(names))
        chosen = ", ".join(f"{_converted(f'c{i}', kind)} as c{i}" for i, kind in enumerate(kinds))
        with self._translating_errors(), self._connection.cursor() as cursor:
            cursor.adbc_statement.set_options(
                **{StatementOptions.BATCH_SIZE_HINT_BYTES.value: 2**23}
            )
            cursor.execute(f"select {chosen} from {source}")
            # `fetch_record_batch` unwraps this reader, and so loses the SQLSTATE of a late error.
            reader = cursor._results.reader  # noqa: SLF001
            schema = pa.schema(
                pa.field(name, own.type, metadata=AS_WRITTEN if kind in _CONVERSIONS else None)
                for name, own, kind in zip(names, reader.schema, kinds, strict=True)
            )
            yield no_rows(schema)
            yield from (pa.RecordBatch.from_arrays(rows.columns, schema=schema) for rows in reader)

    def close(self) -> None:
        with suppress(dbapi.Error):
            self._connection.close()

    def _types(self, source: str, count: int) -> list[str]:
        """Returns each column's type name, or for a domain that of its base type.

        The outer join yields one row without reading any of the query's.
        """
        types = ", ".join(f"pg_typeof(c{index})" for index in range(count))
        found = self._run(
            f"select coalesce(base.typname, own.typname)::text from (select array[{types}] as ids "
            f"from (select) as one left join (select * from {source} limit 0) as q on true) as t, "
            "unnest(ids) with ordinality as u (id, place) join pg_type own on own.oid = id "
            "left join pg_type base on base.oid = own.typbasetype order by place"
        )
        return found.column(0).to_pylist()

    def _run(self, statement: str) -> pa.Table:
        with self._translating_errors(), self._connection.cursor() as cursor:
            cursor.adbc_statement.set_options(**{StatementOptions.USE_COPY.value: "false"})
            cursor.execute(statement)
            return cursor.fetch_arrow_table()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (dbapi.Error, OSError, pa.ArrowException) as error:
            state, words = getattr(error, "sqlstate", None) or "", self._message(error)
            if state.startswith(_TRANSIENT_STATES) or not (state or "ERROR:" in words):
                raise ConnectionLostError(words) from None
            raise QueryError(words[max(words.find("ERROR:"), 0) :]) from None

    def _message(self, error: Exception) -> str:
        words = re.split(r"\s*Query was:|\. SQLSTATE", str(error))[0].strip()
        # The query is wrapped, and starts on the second line.
        words = re.sub(r"LINE (\d+):", lambda line: f"LINE {int(line[1]) - 1}:", words)
        for secret in {self._password, quote(self._password, safe="")} - {""}:
            words = words.replace(secret, "***")
        return words


def _without_login(url: str) -> tuple[str, str]:
    """Moves the password into the URL's options, where any character is safe. Returns both."""
    login = re.match(r"(\w+://[^/@:]*):(.*)@", url, re.DOTALL)
    parts = urlsplit(f"{login[1]}@{url[login.end() :]}" if login else url)
    options = _DEFAULTS | dict(parse_qsl(parts.query))
    password = unquote(login[2]) if login else options.get("password", "")
    if password := password or os.environ.get(DATA_PASSWORD_VARIABLE, ""):
        options["password"] = password
    query = urlencode(options, quote_via=quote)
    return f"postgresql://{parts.netloc}{parts.path}?{query}", password


def _converted(column: str, kind: str) -> str:
    """Returns SQL that casts a column for ADBC. UUIDs, enums and other such types become text."""
    if re.fullmatch(_PLAIN, kind):
        return f"{column}::text::float8" if kind == "float4" else column
    return _CONVERSIONS.get(kind, "{}::text").format(column)
