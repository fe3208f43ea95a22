"""What a query sees of text files and workbooks."""

import json
import tempfile
from datetime import date, datetime

import openpyxl
import pyarrow as pa
import pytest

from headrace_common.errors import DataError
from pipeline.project.inspecting import inspection_of


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield tmp_path
    assert not list(scratch.iterdir())


def rows_of(query, *settings):
    with inspection_of(query, [f"data.{setting}" for setting in settings]) as inspection:
        return pa.Table.from_batches(list(inspection.batches())).to_pydict()


@pytest.mark.parametrize(
    "table",
    [
        "'parcels.csv'",
        "parcels.csv",
        "read_csv('parc*.csv')",
        "read_csv('parcels.csv', delim = ',')",
    ],
)
def test_no_type_or_date_order_is_guessed_from_the_first_rows(folder, table):
    lines = ["kilos,billed", *["6,03/01/2025"] * 30_000, "6.4,03/02/2025"]
    (folder / "parcels.csv").write_text("\n".join(lines))
    query = f"select kilos, billed + 1 as due from {table} where kilos > 6"
    assert rows_of(query, "dates=month_first") == {"kilos": [6.4], "due": [datetime(2025, 3, 3)]}
    with pytest.raises(DataError, match="data.dates"):
        rows_of(query)
    assert rows_of(f"select kilos from {table}")["kilos"][-1] == 6.4


def test_a_query_may_say_how_to_read_a_column(folder):
    lines = ["zip,kilos,billed", *["90210,6,03/01/2025"] * 30_000, "10001,6.4,03/02/2025"]
    (folder / "a.csv").write_text("\n".join(lines))
    right = {"zip": ["10001"], "kilos": [6.4], "billed": [datetime(2025, 3, 2)]}
    for query in (
        "select zip::text as zip, kilos, strptime(billed, '%m/%d/%Y') as billed from 'a.csv'",
        "from read_csv('a.csv', types = {'zip': 'text'}, dateformat = '%m/%d/%Y')",
    ):
        assert rows_of(f"{query} where kilos > 6") == right


def test_computed_columns_have_sql_types(folder):
    lines = ["n;x;day;at;zoned;clock;ok;id;code"]
    lines += [
        "7;1,5;31.01.2025;2025-01-31 10:00:00.000123;2025-01-31T10:00+02:00;9:30;yes;"
        "1234567890123456789;007",
        "NA;;;;;;;;",
    ]
    (folder / "a.csv").write_text("\n".join(lines))
    types = (
        "concat_ws(' ', *columns(*)) as kinds from (select typeof(columns(*)) from 'a.csv' limit 1)"
    )
    assert rows_of(f"select {types}")["kinds"] == [
        "BIGINT DOUBLE DATE TIMESTAMP TIMESTAMP WITH TIME ZONE TIME BOOLEAN BIGINT VARCHAR"
    ]
    query = 'select a.x * n as y, microsecond("at") as fine, hour(zoned) as utc, day + clock as t'
    found = rows_of(f"{query} from 'a.csv' where ok")
    assert found == {"y": [10.5], "fine": [123], "utc": [8], "t": [datetime(2025, 1, 31, 9, 30)]}


def test_a_month_stays_text_in_the_query_and_is_a_datetime_after_it(folder):
    (folder / "a.csv").write_text("month\n2025-01\n2025-02\n")
    query = "select month, (month || '-15')::date as middle from 'a.csv' where month = '2025-02'"
    assert rows_of(query) == {"month": [datetime(2025, 2, 1)], "middle": [datetime(2025, 2, 15)]}


def test_a_stray_cell_is_refused_as_in_the_file_and_not_made_missing(folder):
    (folder / "a.csv").write_text("\n".join(["kilos", *map(str, range(70_000)), "heavy"]))
    with pytest.raises(DataError, match='"heavy" is not a number'):
        rows_of("select kilos as weight from 'a.csv' where kilos is not null")
    assert rows_of("select max(try_cast(kilos as int)) as most from 'a.csv'") == {"most": [69_999]}


def test_dates_with_a_stray_cell_are_not_compared_as_text(folder):
    days = [f"{day}/01/2025" for day in range(1, 31)]
    (folder / "a.csv").write_text("\n".join(["sent", *days, "pending"]))
    query = "select count(*) as n from 'a.csv' where sent >= '2025-01-29'"
    with pytest.raises(DataError, match='compares the dates in "sent".* has "pending"'):
        rows_of(query)
    assert rows_of(query, "missing=[pending]") == {"n": [2]}


def test_a_broken_line_is_named_or_allowed(folder):
    (folder / "a.csv").write_text("a,b\n1,2\n3,4,5\n6,7\n")
    with pytest.raises(DataError, match="a.csv, line 3: expected 2 cells"):
        rows_of("from 'a.csv'")
    assert rows_of("from 'a.csv'", "max_bad_rows=0.5")["a"] == [1, 6]


def test_a_declared_category_keeps_its_spelling(folder):
    (folder / "a.csv").write_text("release,hour\n1.1,3\n1.10,4\n")
    query = "select release, hour from 'a.csv' where release is not null and hour > 2"
    found = rows_of(query, "types={release: category, hour: category}")
    assert found == {"release": ["1.1", "1.10"], "hour": ["3", "4"]}


def test_globs_have_partitions_file_names_and_decimal_commas(folder):
    for year, text in (
        ("2024", "id;price\n1;1.200,5\n"),
        ("2025", "id;price\n2;1,5\n"),
        ("2026", "id;price\n"),
    ):
        (folder / f"sales/year={year}").mkdir(parents=True)
        (folder / f"sales/year={year}/a.csv").write_text(text)
    query = "select price, year, parse_filename(filename) as file from 'sales/*/*.csv' order by id"
    assert rows_of(query) == {"price": [1200.5, 1.5], "year": [2024, 2025], "file": ["a.csv"] * 2}


def test_a_workbook_is_joined_with_nested_json(folder):
    book = openpyxl.Workbook()
    for row in (["id", "day", "kilos"], [1, date(2025, 3, 1), 6], [2, date(2025, 3, 2), 6.4]):
        book.active.append(row)
    book.save(folder / "a.xlsx")
    lines = [{"id": 1, "box": {"size": 1}, "sent": "03-01-2025"}] * 30_000
    lines += [{"id": 2, "box": {"size": 1.5}, "sent": "03-02-2025"}]
    (folder / "b.jsonl").write_text("\n".join(map(json.dumps, lines)))
    query = (
        "select kilos, box.size, sent from 'a.xlsx' join 'b.jsonl' using (id) where day(day) = 2"
    )
    found = rows_of(query, "dates=month_first")
    assert found == {"kilos": [6.4], "size": [1.5], "sent": [datetime(2025, 3, 2)]}
