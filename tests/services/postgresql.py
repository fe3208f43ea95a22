"""A real PostgreSQL server on loopback, with TLS."""

import os
import shutil
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from adbc_driver_postgresql import dbapi

from tests.services.programs import Server, free_port
from tests.serving import certificate_in, wait_until

PASSWORD = "it's a s3cret"


@contextmanager
def postgresql():
    """Yields the port. The user is `ml`, and the database `lineage` takes only TLS."""
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    owner = {"user": "postgres"} if os.getuid() == 0 else {}  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "password").write_text(PASSWORD)
        certificate, key = certificate_in(folder)
        for path in (folder, key) if owner else ():
            shutil.chown(path, **owner)
        initdb = [programs / "initdb", "-D", "data", "-U", "ml", "-E", "UTF8", "--pwfile=password"]
        subprocess.run(
            [*initdb, "-A", "scram-sha-256"], cwd=folder, check=True, capture_output=True, **owner
        )
        rules = folder / "data/pg_hba.conf"
        rules.write_text("hostnossl lineage all all reject\n" + rules.read_text())
        command = [programs / "postgres", "-D", "data", "-p", port, "-h", "127.0.0.1", "-k", folder]
        command += ["-l", f"--ssl_cert_file={certificate}", f"--ssl_key_file={key}", "--fsync=off"]
        with closing(Server(command, port, folder, **owner)):
            ready = [programs / "pg_isready", "-h", "127.0.0.1", "-p", str(port)]
            wait_until(lambda: subprocess.run(ready, capture_output=True).returncode == 0)
            yield port


@contextmanager
def cursor_on(port, database="postgres"):
    url = f"postgresql://ml:{quote(PASSWORD)}@127.0.0.1:{port}/{database}"
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        yield cursor
