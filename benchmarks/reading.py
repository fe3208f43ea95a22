"""Times the table reader on a clean file, beside Arrow's bare CSV parser."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import pyarrow.csv

from pipeline.components.checks import check
from pipeline.data.tables.formats.opening import open_table
from pipeline.data.tables.reader import read
from pipeline.project.starter import write_taxi_example
from pipeline.workspace.config.loader import load


def best_of_three(work: Callable[[], object]) -> float:
    def seconds() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(seconds() for _ in range(3))


@click.command()
@click.option("--rows", default=1_000_000, show_default=True)
def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        config = write_taxi_example(Path(scratch, "taxi.yaml"))
        trips = config.with_name("trips.csv")
        header, *lines = trips.read_text().splitlines(keepends=True)
        trips.write_text(header + "".join((lines * (rows // len(lines) + 1))[:rows]))
        layout = check(load(config)).survey.layout

        ours = best_of_three(
            lambda: sum(len(c.rows) for c in read(open_table(trips, layout.options), layout))
        )
        one_thread = pyarrow.csv.ReadOptions(use_threads=False)
        bare = best_of_three(lambda: pyarrow.csv.read_csv(trips, one_thread))
    print(f"{rows:,} rows: Headrace {ours:.2f} s, bare Arrow {bare:.2f} s, ratio {ours / bare:.2f}")


if __name__ == "__main__":
    main()
