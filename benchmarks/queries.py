"""Times ExampleGen on the same rows from PostgreSQL, Parquet and CSV."""

import json
import tempfile
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.parquet as pq
from adbc_driver_postgresql import dbapi
from pyarrow import csv

from benchmarks.processes import measure
from benchmarks.speed import Bench


@click.command()
@click.argument("database")
@click.option("--rows", default=10_000_000, show_default=True)
@click.option(
    "--keep", type=click.Path(path_type=Path, resolve_path=True), help="A folder to work in."
)
def main(database: str, rows: int, keep: Path | None) -> None:
    """DATABASE is a PostgreSQL URL without a password. It gets the new table `headrace_trips`."""
    with tempfile.TemporaryDirectory() as scratch:
        work, source = Path(scratch), Bench(keep or Path(scratch), ()).rows(rows)
        types = {"pickup_census_tract": pa.float64()}
        batches = csv.open_csv(
            source,
            csv.ReadOptions(block_size=2**24),
            convert_options=csv.ConvertOptions(column_types=types, strings_can_be_null=True),
        )
        with pq.ParquetWriter(work / "trips.parquet", batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        with dbapi.connect(database, autocommit=True) as connection, connection.cursor() as cursor:
            stored = pq.ParquetFile(work / "trips.parquet").iter_batches()
            cursor.adbc_ingest(
                "headrace_trips", pa.RecordBatchReader.from_batches(batches.schema, stored)
            )
        places = {
            "CSV": {"path": str(source)},
            "Parquet": {"path": "trips.parquet"},
            "PostgreSQL": {"database": database, "query": "select * from headrace_trips"},
        }
        for name, place in places.items():
            settings = {
                "name": name.lower(),
                "data": {**place, "label": "big_tipper", "ignore": ["tips"]},
            }
            found = measure("benchmarks.running", json.dumps(settings), "ExampleGen", cwd=work)
            print(
                f"| {name} | {float(found.printed):.1f} s | {found.gigabytes:.2f} GB |", flush=True
            )


if __name__ == "__main__":
    main()
