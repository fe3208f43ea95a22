"""Span marks in each dialect. tests/services runs the same on PostgreSQL."""

import sqlite3
from contextlib import closing

import duckdb
import pytest

from pipeline.data.sql.connection import QueryError
from pipeline.data.sql.databases import connect
from pipeline.data.sql.marks import filled, marks_in
from pipeline.data.sql.queries import run_query

SPAN = {"YYYY": "2031", "MM": "05", "DD": "31", "SPAN": "7"}
DAY = "{YYYY}-{MM}-{DD}"
PLACED = ["2031-04-30 10:00", "2031-05-30 23:59", "2031-05-31 00:01", "2031-06-01 00:01"]
ORDERS = "insert into orders values " + ", ".join(f"({n}, '{t}:00')" for n, t in enumerate(PLACED))
CONDITIONS = {
    f"placed >= {DAY} and placed < {DAY} + 1": [2],
    f"placed >= '{DAY}' and '{DAY}' /* next */ + 1 > placed": [2],
    f"placed between {DAY}-1 and ({DAY} + 2 - 1)": [1, 2],
    f"placed >= {DAY} - interval '1 month' and placed < {DAY} + interval '1' day": [0, 1, 2],
    "placed >= {YYYY}-{MM}-01 and placed < {YYYY}-{MM}-01 + interval '1 month'": [1, 2],
    "id + {SPAN}-1 = {MM} + 1 -- {DD}": [0],
}


def result(connection, query, span=SPAN):
    return [cell for rows in run_query(connection, query, span) for cell in rows[0].to_pylist()]


def orders_in(folder, engine, kind="timestamp"):
    opened = {"sqlite": sqlite3, "duckdb": duckdb}[engine].connect(str(folder / "shop.db"))
    with closing(opened) as database:
        database.execute(f"create table orders (id int, placed {kind})")
        database.execute(ORDERS)
        database.commit()
    return connect(f"{engine}:///{folder}/shop.db", None)


@pytest.mark.parametrize("kind", ["timestamp", "text"])
@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
def test_a_span_has_just_its_own_rows(tmp_path, engine, kind):
    with orders_in(tmp_path, engine, kind) as connection:
        found = {c: result(connection, f"select id from orders where {c};") for c in CONDITIONS}
    assert {condition: list(map(int, ids)) for condition, ids in found.items()} == CONDITIONS


@pytest.mark.parametrize(
    "end",
    [
        f"{DAY} + id",
        f"date({DAY}) + 1",
        f"1 + {DAY}",
        f"{DAY} + 1 * 2",
        f"cast({DAY} as date)",
        "{YYYY}-{MM} + 1",
    ],
)
def test_sqlite_is_not_left_to_take_a_date_for_a_number(tmp_path, end):
    with orders_in(tmp_path, "sqlite") as connection:
        query = f"select id from orders where placed >= date '{DAY}' and placed < "
        assert result(connection, query + f"date({DAY}, '+1 day') /* open") == ["2"]
        with pytest.raises(QueryError, match="SQLite has no dates"):
            result(connection, query + end)


def test_outside_a_comparison_a_whole_date_is_a_date():
    with connect(None, None) as connection:
        assert result(connection, f"select dayofyear('{DAY}' + 1 * 2)") == [153]
        assert result(connection, f"select {DAY} - {{YYYY}}-{{MM}}-01") == [30]
        assert result(connection, f"select typeof('{DAY}')") == ["DATE"]
        assert result(connection, f"select replace('{DAY}', '-', '')") == ["20310531"]
        with pytest.raises(QueryError, match="2031-05-32, which gives no date"):
            result(connection, f"select {DAY}", SPAN | {"DD": "32"})


@pytest.mark.parametrize(
    ("dialect", "query", "right"),
    [
        ("bigquery", "from `p.d.events_{YYYY}{MM}{DD}`", "from `p.d.events_20310531`"),
        ("bigquery", "# it's {DD}\n{SPAN}, '''a'{MM}'''", "# it's {DD}\n7, '''a'05'''"),
        (
            "bigquery",
            f'at >= "{DAY}" and at < {DAY} + 1',
            "at >= '2031-05-31' and at < '2031-06-01'",
        ),
        (
            "bigquery",
            f"date_add({DAY}, interval 1 day)",
            "date_add((date '2031-05-31'), interval 1 day)",
        ),
        ("postgres", r"E'\'{DD}', $$a /* b */ {MM}$$", r"E'\'31', $$a /* b */ 05$$"),
        ("postgres", "/* a /* ' */ {DD} */ {MM}", "/* a /* ' */ {DD} */ 05"),
        (
            "postgres",
            f"timestamp '{DAY}', '{DAY} 06:00'",
            "timestamp '2031-05-31', '2031-05-31 06:00'",
        ),
        ("duckdb", "{'a': {MM}} from orders_{YYYY}", "{'a': 05} from orders_2031"),
    ],
)
def test_each_dialects_quotes_and_comments_are_known(dialect, query, right):
    assert filled(f"select {query}", SPAN, dialect) == f"select {right}"


def test_a_mark_in_a_comment_does_not_count():
    assert marks_in("select 1 # {SPAN}\nfrom `t_{MM}` where y = {YYYY}", "bigquery") == [
        "YYYY",
        "MM",
    ]
