"""How to reach ML Metadata. A password exists only in the environment and in this connection."""

import os
import re
from urllib.parse import parse_qsl, unquote, urlsplit

from ml_metadata.proto.metadata_store_pb2 import ConnectionConfig

from pipeline.config.deployment import PASSWORD_VARIABLE
from pipeline.records.root import Root

_POSTGRESQL_TLS = ("sslmode", "sslcert", "sslkey", "sslrootcert")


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
        tls = {"ca": query["ssl_ca"]} if "ssl_ca" in query else None
        return ConnectionConfig(
            mysql={
                **login,
                "port": url.port or 3306,
                "database": name,
                "password": password,
                "ssl_options": tls,
            }
        )
    if password:
        # ML Metadata pastes it into a connection string as it is, so it is quoted as libpq asks.
        login["password"] = "'" + re.sub(r"['\\]", r"\\\g<0>", password) + "'"
    tls = {key: query[key] for key in _POSTGRESQL_TLS if key in query} or None
    return ConnectionConfig(
        postgresql={**login, "port": str(url.port or 5432), "dbname": name, "ssloption": tls}
    )


def without_password(text: str) -> str:
    password = os.environ.get(PASSWORD_VARIABLE)
    return text.replace(password, "***") if password else text
