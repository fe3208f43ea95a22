"""TLS for ML Metadata's PostgreSQL client, which was built without it.

The client connects to a socket in a private folder, and a thread of this process passes its bytes
on over TLS.
"""

import asyncio
import ssl
import struct
import tempfile
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

MODES = ("require", "verify-ca", "verify-full")

_ASK_FOR_TLS = struct.pack("!ii", 8, 80877103)
_WITH_CHANNEL_BINDING = b"SCRAM-SHA-256-PLUS\0"
_SECONDS_TO_CONNECT = 20


def relay_folder(host: str, port: int, options: Mapping[str, str]) -> str:
    """What libpq takes for a host. `options` are its own: sslmode, sslrootcert, sslcert, sslkey."""
    return _relay(host, port, tuple(sorted(options.items()))).folder.name


@cache
def _relay(host: str, port: int, options: tuple[tuple[str, str], ...]) -> "_Relay":
    return _Relay(host, port, _context(dict(options)))


def _context(options: Mapping[str, str]) -> ssl.SSLContext:
    """As libpq: `require` checks the certificate only if it is given an authority."""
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
        self.folder = tempfile.TemporaryDirectory(prefix="headrace-")
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        start = asyncio.start_unix_server(self._pass_on, f"{self.folder.name}/.s.PGSQL.{port}")
        self._server = asyncio.run_coroutine_threadsafe(start, loop).result()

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
    """Without the offer of channel binding, at which a client that knows of no TLS hangs up."""
    kind, size = struct.unpack("!ci", await server.readexactly(5))
    body = (await server.readexactly(size - 4)).replace(_WITH_CHANNEL_BINDING, b"")
    return struct.pack("!ci", kind, len(body) + 4) + body


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with closing(target), suppress(OSError):
        while data := await source.read(2**16):
            target.write(data)
            await target.drain()
