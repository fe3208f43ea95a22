"""Connects to ML Metadata. The password comes from the environment, and is stored nowhere."""

import os
import re
import socket
import ssl
import struct
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlencode, urlsplit

from ml_metadata.proto.metadata_store_pb2 import ConnectionConfig

from headrace_common.errors import ConfigError, HeadraceError
from pipeline.workspace.config.deployment import PASSWORD_VARIABLE
from pipeline.workspace.metadata import postgresql_values, tls_relay
from pipeline.workspace.records.root import Root

_SECONDS_TO_CONNECT = 20
_POSTGRESQL_DEFAULTS = {"connect_timeout": str(_SECONDS_TO_CONNECT), "keepalives_idle": "30"}
_MYSQL_ERROR, _MYSQL_HAS_TLS = b"\xff", 0x08
_MYSQL_ASK_FOR_TLS = struct.pack("<HxBIIB23x", 32, 1, 0x8A00, 2**24, 45)
_WILL_PASS = re.compile(
    "starting up|shutting down|recovery|too many|slots|timeout|closed the connection|reset by|EOF"
)


def connection_config(root: Root) -> ConnectionConfig:
    if root.database is None:
        return ConnectionConfig(
            sqlite={
                "filename_uri": root.metadata.as_uri(),
                "connection_mode": "READWRITE_OPENCREATE",
            }
        )
    url, password = urlsplit(root.database), os.environ.get(PASSWORD_VARIABLE)
    query, name = dict(parse_qsl(url.query)), unquote(url.path.strip("/"))
    login = {"host": url.hostname, "user": url.username and unquote(url.username)}
    if url.scheme == "mysql":
        is_strict = query.get("ssl_verify_identity") == "true"
        tls = (
            {"ca": query["ssl_ca"], "verify_server_cert": is_strict} if "ssl_ca" in query else None
        )
        # ML Metadata pastes the name into its statements.
        name = name if re.fullmatch(r"\w+", name) else f"`{name.replace('`', '``')}`"
        address = {"port": _port(url), "database": name, "ssl_options": tls}
        return ConnectionConfig(mysql={**login, **address, "password": password})
    if query.get("sslmode") in tls_relay.MODES:
        try:
            login["host"] = tls_relay.relay_folder(url.hostname or "", _port(url), query)
        except OSError as error:
            raise ConfigError(f"metadata: cannot read the files for TLS: {error}.") from None
    # ML Metadata pastes each value into libpq's connection string as it is, so they are quoted. It
    # has no field for a timeout, so those options follow the port.
    port = " ".join([str(_port(url)), *(f"{k}={v}" for k, v in _POSTGRESQL_DEFAULTS.items())])
    given = {**login, "password": password, "dbname": name}
    quoted = {key: _quoted(value) for key, value in given.items() if value}
    postgresql_values.install()
    # ML Metadata would log in to the database `postgres` each time, and not quote the new name.
    return ConnectionConfig(postgresql={**quoted, "port": port, "skip_db_creation": True})


def create_database(database: str) -> None:
    """Creates a PostgreSQL database that is absent. On MySQL, ML Metadata does that itself."""
    url = urlsplit(database)
    if url.scheme == "mysql" or not _is_absent(url):
        return
    name = unquote(url.path.strip("/")).replace('"', '""')
    problem = _libpq_error(url._replace(path="/postgres"), f'create database "{name}"')
    if problem and _is_absent(url):  # Another run may have created it meanwhile.
        advice = "Create it, or let this user create databases."
        raise _told(f"The database of {database} is absent, and cannot be created", problem, advice)


def require_reachable(database: str) -> None:
    """Raises `HeadraceError` on an outage, which ML Metadata cannot tell from a wrong login."""
    url = urlsplit(database)
    try:
        with socket.create_connection((url.hostname, _port(url)), _SECONDS_TO_CONNECT) as server:
            if url.scheme == "mysql":
                _greet_mysql(server, database, dict(parse_qsl(url.query)).get("ssl_ca"))
    except OSError as error:
        raise HeadraceError(f"Cannot reach the metadata at {database}: {error}.") from None


def _greet_mysql(server: socket.socket, database: str, authority: str | None) -> None:
    """Checks the server's TLS. ML Metadata's client would take any certificate, or none."""
    greeting = server.recv(256)
    if greeting[4:5] in (b"", _MYSQL_ERROR):
        raise ConnectionError(greeting[7:].decode(errors="replace") or "it closed the connection")
    if not authority:
        return
    # The server's abilities follow its version's name.
    if not greeting[greeting.index(b"\0", 5) + 15] & _MYSQL_HAS_TLS:
        raise ConfigError(
            f"{database} asks for a connection over TLS, but the server does not offer TLS."
        )
    try:
        context = ssl.create_default_context(cafile=authority)
        context.check_hostname = False
        server.sendall(_MYSQL_ASK_FOR_TLS)
        context.wrap_socket(server).close()
    except (FileNotFoundError, ssl.SSLError) as error:
        problem = f"ssl_ca must have signed the certificate of {database}"
        raise ConfigError(f"{problem}: {error}") from None


def refusal(database: str, error: Exception) -> HeadraceError:
    """Returns the error that says why a server that can be reached could not be opened."""
    url, start = urlsplit(database), f"Cannot open the metadata at {database}"
    advice = f"Check the address, the user and ${PASSWORD_VARIABLE}."
    if url.scheme == "mysql":
        advice += " ML Metadata can only log in as a user with mysql_native_password."
        return ConfigError(f"{start}. {advice}")
    # ML Metadata drops the reason, so another client asks again.
    return _told(start, _libpq_error(url) or str(error), advice)


def _told(start: str, problem: str, advice: str) -> HeadraceError:
    cause = _without_password(problem).strip().partition("\n")[0]
    if _WILL_PASS.search(cause):
        return HeadraceError(f"{start}: {cause}")
    return ConfigError(f"{start}: {cause}. {advice}")


def _is_absent(url: SplitResult) -> bool:
    return bool(re.search(r'database ".*" does not exist', _libpq_error(url)))


def _libpq_error(url: SplitResult, statement: str | None = None) -> str:
    """Logs in, and runs the statement if there is one. Returns what went wrong, if anything."""
    from adbc_driver_postgresql import dbapi

    given = _POSTGRESQL_DEFAULTS | dict(parse_qsl(url.query))
    query = urlencode(given | {"password": os.environ.get(PASSWORD_VARIABLE, "")}, quote_via=quote)
    try:
        with dbapi.connect(url._replace(query=query).geturl(), autocommit=True) as connection:
            if statement:
                with connection.cursor() as cursor:
                    cursor.execute(statement)
    except dbapi.Error as error:
        return str(error).partition("Failed to connect: ")[2] or str(error)
    return ""


def _without_password(text: str) -> str:
    password = os.environ.get(PASSWORD_VARIABLE)
    return text.replace(password, "***") if password else text


def _port(url: SplitResult) -> int:
    return url.port or (3306 if url.scheme == "mysql" else 5432)


def _quoted(value: str) -> str:
    return "'" + re.sub(r"['\\]", r"\\\g<0>", value) + "'"
