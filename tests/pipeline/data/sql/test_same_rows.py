"""The same rows give the same examples from a file, from a query over it, and from a database."""

import csv
import json
import sqlite3
from contextlib import closing
from datetime import datetime
from operator import itemgetter
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from pipeline.project.inspecting import inspection_of
from pipeline.workspace.config.database import DATA_PASSWORD_VARIABLE
from tests.services.postgresql import PASSWORD, cursor_on, postgresql
from tests.support import Project

LONG = 731_000_000_000_000_001
HOURS = range(12)
ROWS = 48
COLUMNS = {
    # The SQL type, the cells as they are written, and the values that they must become.
    "count": ("bigint", ["-3", "0", None, "9007199254740"], [-3, 0, None, 9_007_199_254_740]),
    "kilos": ("float8", ["6", "6.4", "1e-07", "0.30000000000000004"], [6, 6.4, 1e-7, 0.1 + 0.2]),
    "ratio": ("float8", ["0.5", "Infinity", "NaN", "-2.25"], [0.5, None, None, -2.25]),
    "price": ("decimal(9, 3)", ["1.200", "19.990", "0.070", None], [1.2, 19.99, 0.07, None]),
    "shop": ("decimal(20)", [str(LONG + n) for n in range(4)], None),
    "account": ("decimal(30)", [str(10**24 + n) for n in range(4)], None),
    "device": ("bigint", [str(2**63 - 1 - n) for n in range(4)], None),
    "zip": ("text", ["01234", "1234", "90210", None], None),
    "country": ("text", ["NA", "DE", " FR ", ""], ["NA", "DE", "FR", None]),
    "remark": ("text", ["it's", 'a "b", c', "C:\\new\nline", "é中🙂"], None),
    "paid": ("boolean", ["true", "false", None], [True, False, None]),
    "day": (
        "date",
        ["2025-03-01", "0001-01-01", "9999-12-31", "infinity"],
        [datetime(2025, 3, 1), datetime(1, 1, 1), datetime(9999, 12, 31), None],
    ),
    "ends": (
        "timestamp",
        ["2025-03-01 23:59:59.250", "1969-12-31 12:00:00", "infinity", "-infinity"],
        [datetime(2025, 3, 1, 23, 59, 59, 250_000), datetime(1969, 12, 31, 12), None, None],
    ),
    "seen": (
        "timestamptz",
        ["2025-03-01 01:00:00+00:00", "2025-07-01 23:30:00+00:00"],
        [datetime(2025, 3, 1, 1), datetime(2025, 7, 1, 23, 30)],
    ),
    "called": ("time", [f"{2 * h:02}:30:15" for h in HOURS], [7200 * h + 1815 for h in HOURS]),
    "waited": ("interval", [f"{9 * h}:00:30" for h in HOURS], [32_400 * h + 30 for h in HOURS]),
    "late": ("text", ["yes", "no", "no"], None),
}
CELLS = [[cells[n % len(cells)] for _, cells, _ in COLUMNS.values()] for n in range(ROWS)]


def statements(types=()):
    kinds = {name: kind for name, (kind, _, _) in COLUMNS.items()} | dict(types)
    yield f"create table parcels ({', '.join(f'{name} {kind}' for name, kind in kinds.items())})"
    for row in CELLS:
        texts = ("null" if cell is None else "'" + cell.replace("'", "''") + "'" for cell in row)
        yield f"insert into parcels values ({', '.join(texts)})"


def in_csv(folder, name="parcels.csv", separator=","):
    with (folder / name).open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([COLUMNS, *CELLS])
    return name


def in_json(folder):
    lines = (json.dumps(dict(zip(COLUMNS, row, strict=True))) for row in CELLS)
    (folder / "parcels.jsonl").write_text("\n".join(lines))
    return "parcels.jsonl"


def in_duckdb(folder):
    with duckdb.connect(folder / "shop.duckdb") as database:
        database.execute(";".join(statements()))
        rows = database.sql("select * replace (epoch(waited) as waited) from parcels")
        rows.write_parquet(str(folder / "parcels.parquet"))
    return "duckdb:///shop.duckdb"


def in_parquet(folder):
    in_duckdb(folder)
    return "parcels.parquet"


def in_sqlite(folder):
    with closing(sqlite3.connect(folder / "shop.db")) as database:
        # SQLite itself rounds a number that has more than 19 digits, unless its column is text.
        database.executescript(";".join(statements({"account": "text"})))
    return "sqlite:///shop.db"


@pytest.fixture
def in_postgresql(monkeypatch):
    if not Path("/usr/lib/postgresql").exists():
        pytest.skip("needs PostgreSQL; see `make services`")
    monkeypatch.setenv(DATA_PASSWORD_VARIABLE, PASSWORD)
    with postgresql() as port:
        with cursor_on(port) as cursor:
            for statement in (*statements(), "alter user ml set timezone = 'Asia/Tokyo'"):
                cursor.execute(statement)
        yield f"postgresql://ml@127.0.0.1:{port}/postgres"


ALL = "select * from parcels"
SOURCES = {
    "a CSV file": lambda at, _: {"path": in_csv(at)},
    "a Parquet file": lambda at, _: {"path": in_parquet(at)},
    "a query on CSV": lambda at, _: {"query": f"select * from '{in_csv(at)}'"},
    "a query that sorts CSV": lambda at, _: {"query": f"from '{in_csv(at)}' order by all"},
    "read_csv with options": lambda at, _: {
        "query": f"from read_csv('{in_csv(at, 'parcels.txt', '|')}', delim = '|') order by all"
    },
    "a query on JSON": lambda at, _: {"query": f"from '{in_json(at)}' order by all"},
    "a query on Parquet": lambda at, _: {"query": f"from '{in_parquet(at)}'"},
    "SQLite": lambda at, _: {"database": in_sqlite(at), "query": ALL},
    "DuckDB": lambda at, _: {"database": in_duckdb(at), "query": ALL},
    "PostgreSQL": lambda _, fixture: {"database": fixture("in_postgresql"), "query": ALL},
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_examples(source, tmp_path, request):
    data = SOURCES[source](tmp_path, request.getfixturevalue)
    project = Project(tmp_path, data={**data, "label": "late", "split": {"by": []}})
    with inspection_of(str(project.path), ()) as inspection:
        found = pa.Table.from_batches(list(inspection.batches())).to_pylist()
    right = [
        {name: (values or cells)[n % len(cells)] for name, (_, cells, values) in COLUMNS.items()}
        for n in range(ROWS)
    ]
    by_time = itemgetter("called")
    for row, right_row in zip(sorted(found, key=by_time), sorted(right, key=by_time), strict=True):
        assert row == right_row
