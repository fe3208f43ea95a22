"""The command `python -m benchmarks.faults`, which injects faults and counts those survived."""

import itertools
import tempfile
import time
from pathlib import Path

import click

from benchmarks.faults.harness import Harness


@click.command()
@click.option(
    "--count", default=64, show_default=True, help="How many injections, each kind in turn."
)
@click.option("--seed", default=0, show_default=True)
@click.option("--only", multiple=True, help="A kind of fault.")
@click.option(
    "--small-disk",
    type=click.Path(exists=True, resolve_path=True, path_type=Path),
    help="An empty file system of about 100 MB, which is worked in and filled.",
)
def main(count: int, seed: int, only: tuple[str, ...], small_disk: Path | None) -> None:
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        harness = Harness(Path(scratch), seed, small_disk)
        for fault in itertools.islice(itertools.cycle(only or harness.faults), count):
            try:
                started, happened = time.monotonic(), harness.inject(fault)
                seconds = time.monotonic() - started
                print(f"survived: {fault}, {happened} ({seconds:.1f} s)", flush=True)
            except AssertionError as error:
                failures += 1
                print(f"FAILED: {fault}: {error}", flush=True)
    print(f"Survived {count - failures} of {count} injections.")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
