"""Measures `headrace serve` on single rows, in a trial, beside a large request and in a soak."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import click
import numpy as np
import pandas as pd
import psutil

from pipeline.project.starter import write_taxi_example

CHECKOUT = Path(__file__).parents[1]
LARGE = json.dumps({"inputs": {"fare": [12.5] * 900_000}}).encode()
ANY_DATA = "--accept-data"  # The large request has only one column, and would else be refused.


class Bench:
    def __init__(self, work: Path, trainer: Path, versions: int = 2) -> None:
        self.work = work
        trips = write_taxi_example(work / "example" / "taxi.yaml").with_name("trips.csv")
        data = {"path": str(trips), "label": "big_tipper", "ignore": ["tips"]}
        config = {"name": "taxi", "data": data, "train": {"steps": 200}, "gate": {"tolerance": 0.2}}
        (work / "taxi.yaml").write_text(json.dumps(config))
        network = ["--set=task.learners=network"] if trainer == CHECKOUT else []
        for seed in range(versions):
            self.start(trainer, "run", f"--set=train.seed={seed}", *network).communicate()
        rows = pd.read_csv(trips, nrows=1000).drop(columns=["tips", "big_tipper"])
        self.bodies = [
            json.dumps({"instances": [r]}).encode()
            for r in json.loads(rows.to_json(orient="records"))
        ]

    def start(self, checkout: Path, command: str, *options: str) -> subprocess.Popen[str]:
        words = [sys.executable, "-m", "pipeline.cli.main", command, "taxi.yaml", *options]
        env = {**os.environ, "PYTHONPATH": str(checkout)}
        return subprocess.Popen(
            words, cwd=self.work, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    @contextmanager
    def serving(self, checkout: Path, *options: str) -> Iterator[tuple[str, int]]:
        with self.start(checkout, "serve", "--port=0", *options) as server:
            try:
                (address,) = re.findall(
                    r"http://[\d.:]+", server.stderr.readline() if server.stderr else ""
                )
                yield f"{address}/v1/models/taxi:predict", server.pid
            finally:
                server.terminate()

    async def single_rows(
        self, url: str, connections: int, seconds: float, pause: float = 0
    ) -> list[float]:
        """Over bare sockets, because the client shares the cores. Any failure is raised."""
        measured: list[float] = []
        end, place = time.perf_counter() + seconds, urlsplit(url)

        async def ask() -> None:
            reader, writer = await asyncio.open_connection(place.hostname, place.port)
            while (started := time.perf_counter()) < end:
                body = self.bodies[len(measured) % len(self.bodies)]
                writer.write(head(url, len(body)) + body)
                headers = await reader.readuntil(b"\r\n\r\n")
                assert headers.startswith(b"HTTP/1.1 200"), headers
                await reader.readexactly(int(re.findall(rb"content-length: (\d+)", headers)[0]))
                measured.append(time.perf_counter() - started)
                await asyncio.sleep(pause)
            writer.close()

        await asyncio.gather(*(ask() for _ in range(connections)))
        return measured

    def rate(self, url: str) -> float:
        asyncio.run(self.single_rows(url, 32, 2))
        return len(asyncio.run(self.single_rows(url, 32, 8))) / 8

    def one_row(self, url: str) -> str:
        """The server and the bare call of its model take turns, so that both meet the same load."""
        import tensorflow as tf

        model = tf.saved_model.load(str(self.work / "runs/taxi/serving/2"))
        call, bare, served = model.signatures["serving_default"], list[float](), list[float]()
        row = {
            name: tf.zeros([1], spec.dtype)
            for name, spec in call.structured_input_signature[1].items()
        }
        for _ in range(20):
            bare += timeit.repeat(lambda: call(**row), number=1, repeat=100)
            served += asyncio.run(self.single_rows(url, 1, 0.2))
        ours, least = (1000 * np.median(own) for own in (served, bare))
        return f"{ours:.2f} ms, which is {ours / least:.2f} times the bare call's {least:.2f} ms"


def head(url: str, size: int) -> bytes:
    return (
        f"POST {urlsplit(url).path} HTTP/1.1\r\nHost: x\r\nContent-Length: {size}\r\n\r\n".encode()
    )


async def status_of(url: str, body: bytes) -> int:
    async with aiohttp.ClientSession() as session, session.post(url, data=body) as response:
        await response.read()
        return response.status


async def beside_a_large_request(bench: Bench, url: str) -> float:
    status, waits = await asyncio.gather(status_of(url, LARGE), bench.single_rows(url, 1, 8))
    assert status == 200
    return max(waits)


async def metric(url: str, name: str) -> float:
    address = f"http://{urlsplit(url).netloc}/metrics"
    async with aiohttp.ClientSession() as session, session.get(address) as response:
        found = re.search(rf"^headrace_{re.escape(name)} (\S+)", await response.text(), re.M)
    return float(found[1]) if found else 0


def shadow(bench: Bench) -> str:
    """Two servers take turns, so that a busy machine slows both. Only one has a candidate."""
    shutil.copytree(bench.work / "runs/taxi/serving", bench.work / "without")
    logged, network = "--set=monitor.id=key", "--set=task.learners=network"
    staging = "--set=train.seed=2", "--set=push.trial=shadow", logged, network
    _, said = bench.start(CHECKOUT, "run", *staging).communicate()
    assert any((bench.work / "runs/taxi/serving/staged").glob("*.json")), said
    with (
        bench.serving(CHECKOUT, logged) as (tried, _),
        bench.serving(CHECKOUT, logged, "--set=push.path=without") as (plain, _),
    ):
        while not asyncio.run(metric(tried, "candidate_loaded")):
            time.sleep(0.2)
        seconds: dict[str, list[float]] = {tried: [], plain: []}
        for url in [plain, tried, tried, plain] * 50:
            seconds[url] += asyncio.run(bench.single_rows(url, 1, 0.1, pause=0.005))
        time.sleep(2)  # The candidate scores its last batch.
        scored = asyncio.run(metric(tried, 'trial_rows_total{outcome="scored"}'))
    lines = [f"The shadow scored {scored:,.0f} of {len(seconds[tried]):,} rows."]
    for percent in (50, 99):
        ours, usual = (1000 * np.percentile(own, percent) for own in seconds.values())
        lines += [f"p{percent}: {ours:.2f} ms against {usual:.2f}, a ratio of {ours / usual:.2f}."]
    return " ".join(lines)


async def soak(bench: Bench, url: str, pid: int, seconds: float) -> str:
    place, events, memory = urlsplit(url), Counter[object](), list[float]()

    async def hold(count: int, sent: bytes, wait: float) -> str:
        writers = [
            (await asyncio.open_connection(place.hostname, place.port))[1] for _ in range(count)
        ]
        for writer in writers:
            writer.write(sent)
        await asyncio.sleep(wait)
        for writer in writers:
            writer.transport.abort()
        return "clients that leave or stall"

    async def release() -> str:
        is_push = events["new versions"] % 2
        words = ["promote", "--reason=soak"] if is_push else ["rollback", "--to=1"]
        process = bench.start(CHECKOUT, *words)
        await asyncio.to_thread(process.communicate)
        return "refused releases" if process.returncode else "new versions"

    async def note_memory() -> str:
        memory.append(psutil.Process(pid).memory_info().rss / 2**30)
        return "samples"

    async def again(action: Callable[[], Awaitable[object]], pause: float) -> None:
        while True:
            with suppress(aiohttp.ClientError):  # A refusal may cut the upload short.
                outcome = await action()
                events[outcome] += 1
            await asyncio.sleep(pause)

    others = asyncio.gather(
        again(lambda: hold(300, b"", 12), 1),
        again(lambda: hold(12, head(url, 2**25) + b" " * 2**23, 12), 10),
        again(lambda: hold(1, head(url, len(LARGE)) + LARGE, 1), 10),
        again(lambda: status_of(url, LARGE), 30),
        again(
            lambda: status_of(url, json.dumps({"inputs": {"fare": [1] * 2_000_000}}).encode()), 15
        ),
        again(lambda: status_of(url, b'{"instances": [{"fair": 1}]}'), 1),
        again(release, 20),
        again(note_memory, 2),
    )
    good = await bench.single_rows(url, 4, seconds, pause=0.02)
    others.cancel()
    with suppress(asyncio.CancelledError):
        await others
    peaks = [f"{max(part):.2f}" for part in np.array_split(memory, 5)]
    return f"{len(good):,} good requests, none failed. {dict(events)}. Peak GB by fifth: {peaks}"


@click.command()
@click.option(
    "--release",
    type=click.Path(exists=True, resolve_path=True, path_type=Path),
    help="An earlier checkout to compare with. It trains the network.",
)
@click.option("--soak-minutes", default=10.0, show_default=True)
@click.option("--only-shadow", is_flag=True, help="Measure only the latency that a shadow adds.")
def main(release: Path | None, soak_minutes: float, only_shadow: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        print(shadow(Bench(Path(scratch), CHECKOUT, versions=1)), flush=True)
    if only_shadow:
        return
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), release or CHECKOUT)
        with bench.serving(CHECKOUT) as (url, _):
            print(f"32 connections: {bench.rate(url):,.0f} a second")
            print(f"One row: {bench.one_row(url)}")
        with bench.serving(CHECKOUT, ANY_DATA) as (url, _):
            wait = asyncio.run(beside_a_large_request(bench, url))
            print(f"Beside 900,000 rows, the longest wait: {wait:.2f} s")
        with bench.serving(CHECKOUT, "--set=monitor.id=key") as (url, _):
            print(f"With the prediction log: {bench.rate(url):,.0f} a second", flush=True)
        if release:
            with bench.serving(release) as (url, _):
                print(f"The earlier checkout: {bench.rate(url):,.0f} a second", flush=True)
        if soak_minutes:
            with bench.serving(CHECKOUT, "--set=monitor.id=key", ANY_DATA) as (url, pid):
                print(asyncio.run(soak(bench, url, pid, 60 * soak_minutes)))


if __name__ == "__main__":
    main()
