"""A real Dask scheduler and worker processes on loopback."""

import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.services.programs import Server, free_port

DASK = Path(sys.executable).with_name("dask")


@contextmanager
def dask_cluster(folder, workers):
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as servers:

        def start(*arguments, port):
            command = [DASK, *arguments, "--host=127.0.0.1", "--no-dashboard"]
            command += ["--dashboard-address=127.0.0.1:0"]
            return servers.enter_context(closing(Server(command, port, folder)))

        def start_worker():
            options = ["--nthreads=1", "--no-nanny", f"--worker-port={(own := free_port())}"]
            return start("worker", address, *options, port=own)

        start("scheduler", f"--port={port}", port=port)
        options = {"runner": "DaskRunner", "dask_client_address": address}
        yield SimpleNamespace(
            address=address,
            options=options,
            overrides=[f"beam.options.{name}={value}" for name, value in options.items()],
            workers=[start_worker() for _ in range(workers)],
        )
