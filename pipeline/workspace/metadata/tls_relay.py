"""TLS for ML Metadata's PostgreSQL client, which was built without it.

The client connects to a socket in a private folder, and a small process passes its bytes on over
TLS. A thread would not do, because ML Metadata holds the GIL while it waits.

No library replaces this. The client is linked into ML Metadata, so it cannot be swapped. A general
TLS tunnel neither starts TLS in PostgreSQL's way nor removes the offer of channel binding, and
PgBouncer would be a server for every user to install.
"""

import asyncio
import json
import ssl
import struct
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any

MODES = ("require", "verify-ca", "verify-full")

_ASK_FOR_TLS = struct.pack("!ii", 8, 80877103)
_WITH_CHANNEL_BINDING = b"SCRAM-SHA-256-PLUS\0"
_SECONDS_TO_CONNECT = 20


def relay_folder(host: str, port: int, options: Mapping[str, str]) -> str:
    """Starts the relay once, and returns its socket's folder, which libpq takes as a host.

    `options` are libpq's: sslmode, sslrootcert, sslcert and sslkey.
    """
    _context(options)  # Raises here, and not in the relay, if a file cannot be read.
    return _started(json.dumps([host, port, options]))[0]


@cache
def _started(target: str) -> tuple[str, subprocess.Popen[str]]:
    command = [sys.executable, "-I", __file__, target]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(command, text=True, start_new_session=True, **pipes)
    assert process.stdout
    return process.stdout.readline().strip(), process


def _context(options: Mapping[str, str]) -> ssl.SSLContext:
    """Builds the TLS context. As in libpq, `require` verifies only if it has an authority."""
    usual = Path.home() / ".postgresql/root.crt"
    authority = options.get("sslrootcert") or (str(usual) if usual.exists() else None)
    context = ssl.create_default_context(cafile=None if authority == "system" else authority)
    context.check_hostname = options["sslmode"] == "verify-full"
    if options["sslmode"] == "require" and not authority:
        context.verify_mode = ssl.CERT_NONE
    if "sslcert" in options:
        context.load_cert_chain(options["sslcert"], options.get("sslkey"))
    return context


class _Relay:
    def __init__(self, host: str, port: int, context: ssl.SSLContext) -> None:
        self._host, self._port, self._context = host, port, context

    async def serve(self) -> None:
        """Relays until standard input closes, which happens however the parent process ends."""
        with tempfile.TemporaryDirectory(prefix="headrace-") as folder:
            server = await asyncio.start_unix_server(
                self._pass_on, f"{folder}/.s.PGSQL.{self._port}"
            )
            with closing(server):
                print(folder, flush=True)
                await asyncio.to_thread(sys.stdin.read)

    async def _pass_on(self, asked: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        with closing(client), suppress(OSError, EOFError):
            connecting = asyncio.open_connection(self._host, self._port)
            answered, server = await asyncio.wait_for(connecting, _SECONDS_TO_CONNECT)
            with closing(server):
                server.write(_ASK_FOR_TLS)
                if await asyncio.wait_for(answered.read(2), _SECONDS_TO_CONNECT) != b"S":
                    return
                await server.start_tls(self._context, server_hostname=self._host)
                sending = asyncio.create_task(_copy(asked, server))
                client.write(await _first_message(answered))
                await _copy(answered, client)
                sending.cancel()


async def _first_message(server: asyncio.StreamReader) -> bytes:
    """Removes the server's offer of channel binding, at which a client without TLS hangs up."""
    kind, size = struct.unpack("!ci", await server.readexactly(5))
    body = (await server.readexactly(size - 4)).replace(_WITH_CHANNEL_BINDING, b"")
    return struct.pack("!ci", kind, len(body) + 4) + body


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with closing(target), suppress(OSError):
        while data := await source.read(2**16):
            target.write(data)
            await target.drain()


if __name__ == "__main__":
    host, port, options = json.loads(sys.argv[1])
    asyncio.run(_Relay(host, port, _context(options)).serve())
