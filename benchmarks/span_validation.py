"""Measures how often the span checks refuse a healthy span, or pass a corrupt one."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.cli.command import with_terminal
from pipeline.cli.terminal import Terminal
from pipeline.data.validation.profiles import Profile, profile_of
from pipeline.data.validation.span_review import Reviewer
from pipeline.project.starter import write_taxi_example
from pipeline.workspace.records.spans import Span
from trainer_module.data.dataset import Column

LIVE_SPANS = (1, 3, 6, 12)
WINDOW = 3
Fault = Callable[[pd.DataFrame], pd.DataFrame]


@dataclass(frozen=True)
class Table:
    name: str
    spans: list[pd.DataFrame]
    label: str
    measurement: str
    """The column whose units are changed."""
    ignored: Sequence[str] = ()

    @property
    def columns(self) -> list[Column]:
        return [
            Column(
                name=name,
                type={"O": "category", "M": "datetime"}.get(dtype.kind, "number"),
                role="label" if name == self.label else "feature",
            )
            for name, dtype in self.spans[0].dtypes.items()
            if name not in self.ignored
        ]

    def faults(self) -> dict[str, Fault]:
        def converted(factor: float, offset: float = 0) -> Fault:
            return lambda t: t.assign(**{self.measurement: t[self.measurement] * factor + offset})

        labels = pd.concat(self.spans)[self.label]
        constant = labels.mode()[0] if labels.dtype == object else 0
        return {
            "One label": lambda t: t.assign(**{self.label: constant}),
            "Rows twice": lambda t: pd.concat([t, t]),
            "Times 100": converted(100),
            "By 100": converted(0.01),
            "Fahrenheit": converted(1.8, 32),
        }

    def profile(self, index: int, fault: Fault = lambda rows: rows) -> Profile:
        rows = pa.RecordBatch.from_pandas(fault(self.spans[index]), preserve_index=False)
        return profile_of(Span(name=str(index)), [rows], len(rows), self.columns)


def cut(table: pd.DataFrame, by: object) -> list[pd.DataFrame]:
    return [span for _, span in table.groupby(by)]


def tables(data: Path) -> Iterator[Table]:
    bikes = pd.read_csv(data / "bike_sharing/hour.csv", parse_dates=["dteday"])
    leaks, month = ["casual", "registered"], bikes["dteday"].dt.to_period("M")
    yield Table("Bikes by month", cut(bikes, month), "cnt", "temp", leaks)
    bare = bikes.drop(columns=["instant", "dteday"])
    yield Table("… without `instant` and `dteday`", cut(bare, month), "cnt", "hum", leaks)
    celsius = bikes.assign(temp=bikes["temp"] * 47 - 8)
    yield Table("… with `temp` in Celsius", cut(celsius, month), "cnt", "temp", leaks)
    yield Table("Bikes by week", cut(bikes, np.arange(len(bikes)) // 168), "cnt", "temp", leaks)
    power = pd.read_csv(data / "electricity/elec.csv", dtype={"class": str})
    yield Table("Electricity by week", cut(power, power.index // 336), "class", "nswprice")
    with tempfile.TemporaryDirectory() as scratch:
        trips = write_taxi_example(Path(scratch, "taxi.yaml")).with_name("trips.csv")
        taxi = pd.read_csv(trips, dtype={"big_tipper": str})
    quarter = pd.to_datetime(taxi["trip_start_timestamp"], unit="s").dt.to_period("Q")
    yield Table("Taxi by quarter", cut(taxi, quarter), "big_tipper", "fare", ["tips"])
    credit = pd.read_csv(data / "tables/credit.csv", dtype={"default": str})
    yield Table("Credit by 500 rows", cut(credit, credit.index // 500), "default", "PAY_AMT1")


def measure(table: Table) -> tuple[Counter[str], Counter[str]]:
    """Returns how many spans of each kind were tried, and how many were refused."""
    reviewer, count = Reviewer(table.columns, missing_jump=0.2), len(table.spans)
    healthy = [table.profile(index) for index in range(count)]
    corrupt = {
        name: [table.profile(index, fault) for index in range(count)]
        for name, fault in table.faults().items()
    }
    tried: Counter[str] = Counter()
    refused: Counter[str] = Counter()

    def attempt(kind: str, new: list[Profile], known: list[Profile]) -> None:
        for review in reviewer.review(new, known):
            tried[kind] += 1
            refused[kind] += bool(review.faults)

    attempt("Healthy", healthy, [])
    for live in LIVE_SPANS:
        attempt("Healthy", healthy[live:], healthy[:live])
    for index in range(1, count):
        # A model that is retrained on every span knows all of them, or those of its window.
        pasts = {(0, index), (max(index - WINDOW, 0), index), (index - 1, index)}
        # A model that is not sees a window of one span, months after its own.
        pasts |= {(0, live) for live in LIVE_SPANS if live <= index}
        for start, end in pasts:
            attempt("Healthy", [healthy[index]], healthy[start:end])
            for name, spans in corrupt.items():
                attempt(name, [spans[index]], healthy[start:end])
    return tried, refused


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@with_terminal
def main(terminal: Terminal, data: Path) -> None:
    """DATA has bike_sharing/hour.csv, electricity/elec.csv and tables/credit.csv."""
    lines: list[str] = []
    for table in tables(data):
        tried, refused = measure(table)
        if not lines:
            lines = [f"| Refused | {' | '.join(tried)} |", "|---" * (len(tried) + 1) + "|"]
        cells = (f"{refused[kind]} of {tried[kind]}" for kind in tried)
        lines.append(f"| {table.name} | {' | '.join(cells)} |")
    terminal.result("\n".join(lines))


if __name__ == "__main__":
    main()
