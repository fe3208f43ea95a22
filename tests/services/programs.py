"""Starting and stopping the programs that the tests need."""

import math
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from tests.serving import wait_until

SERVICES = Path(sys.prefix, "services")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, command, port, folder, **options):
        log = folder / f"server-{port}.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                list(map(str, command)),
                stdout=output,
                stderr=output,
                cwd=folder,
                start_new_session=True,
                **options,
            )

        def listens():
            assert self._process.poll() is None, log.read_text()[-3000:]
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(listens)
        except BaseException:
            self.close()
            raise

    @property
    def pid(self):
        return self._process.pid

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


class Relay:
    """Passes connections on to a server, and drops them while `is_down` or past `most_bytes`."""

    def __init__(self, target, most_bytes=math.inf):
        self._most_bytes = most_bytes
        self._listener, self._target = socket.create_server(("127.0.0.1", 0)), target
        self.port, self.is_down, self.dropped = self._listener.getsockname()[1], False, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = (
                    self._listener.accept()[0],
                    socket.create_connection(("127.0.0.1", self._target)),
                )
                for pair in (ends, ends[::-1]):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, target):
        left = self._most_bytes
        with suppress(OSError):
            while (data := source.recv(2**16)) and not self.is_down and left > 0:
                target.sendall(data)
                left -= len(data)
        self.dropped += self.is_down
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
        source.close()


def upload(files, key, table):
    with files.open_output_stream(key) as stream:
        stream.write(table.to_csv(index=False).encode())
