"""Requests a second of `headrace serve` with batching, and with one model call for each request."""

import asyncio
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
import click
import numpy as np
import pandas as pd

CONNECTIONS = 32


async def latencies(url: str, bodies: list[bytes], seconds: float) -> list[float]:
    measured: list[float] = []
    end = time.perf_counter() + seconds

    async def ask(session: aiohttp.ClientSession) -> None:
        while (started := time.perf_counter()) < end:
            async with session.post(url, data=bodies[len(measured) % len(bodies)]) as response:
                await response.read()
            measured.append(time.perf_counter() - started)

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await asyncio.gather(*(ask(session) for _ in range(CONNECTIONS)))
    return measured


@click.command()
@click.argument("config", type=click.Path(exists=True, path_type=Path))
@click.argument("rows", type=click.Path(exists=True, path_type=Path))
@click.option("--seconds", default=10.0, show_default=True)
def main(config: Path, rows: Path, seconds: float) -> None:
    """CONFIG has a pushed model, and ROWS is a CSV file for it. Each request has one row."""
    records = json.loads(pd.read_csv(rows, nrows=1000).to_json(orient="records"))
    bodies = [json.dumps({"instances": [record]}).encode() for record in records]
    rates = []
    for name, options in (("One call a request", ["--max-batch", "1"]), ("Batched", [])):
        command = [sys.executable, "-m", "pipeline.cli.main", "serve", str(config), "--port", "0"]
        with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, text=True) as server:
            try:
                (url,) = re.findall(r"http\S+", server.stderr.readline() if server.stderr else "")
                asyncio.run(latencies(url, bodies, 1))
                measured = asyncio.run(latencies(url, bodies, seconds))
            finally:
                server.terminate()
        rates.append(len(measured) / seconds)
        median, slow = np.percentile(measured, [50, 99]) * 1000
        print(f"{name}: {rates[-1]:,.0f} a second, median {median:.0f} ms, p99 {slow:.0f} ms")
    print(f"Ratio: {rates[1] / rates[0]:.1f}")


if __name__ == "__main__":
    main()
