"""Measures the time and peak memory of a command, including its child processes."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    gigabytes: float
    printed: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def measure(module: str, *arguments: object, cwd: Path) -> Measured:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, cwd=cwd, env=environment, stdout=out, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.1)
        seconds = time.perf_counter() - started
        out.seek(0)
        log.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{log.read()[-4000:]}")
        return Measured(seconds, peak / 2**30, out.read())


def peak_gigabytes(pid: int) -> float:
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    return int(status["VmHWM"].split()[0]) / 2**20


@contextmanager
def dask_workers(count: int, folder: Path) -> Iterator[tuple[str, list[subprocess.Popen[bytes]]]]:
    """Yields the address of a scheduler on loopback, and its workers of one thread each."""
    with ExitStack() as started:

        def start(*words: str) -> subprocess.Popen[bytes]:
            command = [str(Path(sys.executable).with_name("dask")), *words, "--host=127.0.0.1"]
            command += ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
            process = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            started.enter_context(process)
            started.callback(process.kill)
            return process

        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"tcp://127.0.0.1:{(port := probe.getsockname()[1])}"
        start("scheduler", f"--port={port}")
        yield (
            address,
            [start("worker", address, "--nthreads=1", "--no-nanny") for _ in range(count)],
        )
