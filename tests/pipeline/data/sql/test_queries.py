"""Queries on SQLite, DuckDB and files. PostgreSQL is in the tests of services."""

import json
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import Mock

import duckdb
import grpc
import pandas as pd
import pyarrow as pa
import pytest
from google.api_core import exceptions
from google.cloud.bigquery.table import RowIterator

from headrace_common.errors import ConfigError
from pipeline.data.sql.connection import ConnectionLostError
from pipeline.project.inspecting import inspection_of
from tests.support import Project, customers, headrace, ran

LONG_ID = "731000000000000000001"


def rows_of(query, database=None):
    with inspection_of(query, [f"data.database={database}"] * bool(database)) as inspection:
        return pa.Table.from_batches(list(inspection.batches())).to_pydict()


def store(folder, table, mode="replace"):
    with closing(sqlite3.connect(folder / "shop.db")) as database:
        table.to_sql("orders", database, index=False, if_exists=mode)
    return f"sqlite:///{folder}/shop.db"


def test_sqlite_keeps_text_and_reads_mixed_numbers(tmp_path):
    query = """select '90210' as zip, 1 as n, '2024-01-02' as day
        union all select '10001', '2.5', null union all select null, 3.5, '2024-01-03'; -- all"""
    found = rows_of(query, store(tmp_path, customers(1)))
    assert (found["zip"], found["n"]) == (["90210", "10001", None], [1, 2.5, 3.5])
    assert found["day"][0].day == 2


def test_duckdb_types(tmp_path):
    duckdb.connect(tmp_path / "shop.duckdb").close()
    key = "5b1f0c1e-0000-4000-8000-000000000001"
    query = f"""select '17' as code, 1.200::decimal(9, 3) as price, true as paid,
        '{key}'::uuid as key, timestamptz '2024-01-01 12:00+02' as seen,
        interval 2 minute as took"""
    found = {n: v[0] for n, v in rows_of(query, f"duckdb:///{tmp_path}/shop.duckdb").items()}
    assert found.pop("seen").hour == 10
    assert found == {"code": "17", "price": 1.2, "paid": True, "key": key, "took": 120}


@pytest.mark.parametrize("is_sqlite", [True, False])
@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("select 1 as a, 2 as a", '2 columns named "a"'),
        ("select * from ordrs", "ordrs"),
        ("with x as (select 1) delete from orders", "one SELECT|readonly"),
    ],
)
def test_a_bad_query_is_a_config_error(tmp_path, is_sqlite, query, problem):
    with pytest.raises(ConfigError, match=problem):
        rows_of(query, store(tmp_path, customers(3)) if is_sqlite else None)


def test_files_are_joined_and_the_cache_follows_the_rows(tmp_path):
    (tmp_path / "plans.csv").write_text("plan,fee\nbasic,1\nplus,2\npro,5\n")
    (tmp_path / "rows.sql").write_text("select * from 'data.csv' join 'plans.csv' using (plan)")
    project = Project(tmp_path, customers(), data={"query": "rows.sql", "label": "churn"})
    assert project.run().verdict == "pushed"
    project.write(customers()[::-1])
    assert (project.run().verdict, project.last.stages[0].status) == ("unchanged", "cached")
    assert "join 'plans.csv'" in project.command("lineage").stdout
    assert project.command("predict", "data.csv", "-o", "plans.csv").returncode == 2
    assert project.command("predict", "rows.sql", "-o", "out.csv").returncode == 0
    assert len(pd.read_csv(tmp_path / "out.csv")["prediction"]) == 600
    project.write(customers(601))
    assert ran(project.run(through="ExampleGen")) == ["ExampleGen"]


@pytest.mark.parametrize(("freeze", "rows"), [(False, 300), (True, 450)])
def test_changes_to_earlier_spans_arrive_unless_those_are_frozen(tmp_path, freeze, rows):
    days = [customers(200, day).assign(day=f"2031-05-0{day}") for day in range(1, 5)]
    data = {
        "database": store(tmp_path, pd.concat(days[:3])),
        "query": "select spend, plan, churn from orders where day = '{YYYY}-{MM}-{DD}' -- {DD}",
        "spans": "select distinct day from orders",
        "window": 3,
        "freeze_spans": freeze,
        "label": "churn",
    }
    project = Project(tmp_path, data=data)
    project.run(through="ExampleGen")
    store(tmp_path, pd.concat([*(day[:50] for day in days[:3]), days[3]]))
    summary = project.run(through="ExampleGen").stages[0].summary
    assert "2031-05-02 to 2031-05-04" in summary
    assert sum(len(project.examples(split)) for split in ("train", "eval", "test")) == rows


def test_init_takes_a_query(tmp_path):
    options = ["--database", store(tmp_path, customers()), "--label", "churn"]
    assert headrace("init", "select * from orders", *options, cwd=tmp_path).returncode == 0
    assert "from 3 columns of the query" in headrace("check", "model.yaml", cwd=tmp_path).stdout


def test_bigquery_gives_its_types_and_errors_and_refuses_what_is_no_select(monkeypatch):
    """Against a stand-in for the REST API, which Google's own client calls."""
    fields = [{"name": "zip", "type": "STRING"}, {"name": "price", "type": "NUMERIC"}]
    fields += [{"name": "id", "type": "BIGNUMERIC"}, {"name": "took", "type": "INTERVAL"}]
    result = {"jobComplete": True, "totalRows": "1", "schema": {"fields": fields}}
    result["rows"] = [{"f": [{"v": v} for v in ("90210", "1.25", LONG_ID, "0-0 1 0:2:0")]}]
    jobs = []

    class StandIn(BaseHTTPRequestHandler):
        def do_POST(self):
            jobs.append(job := json.loads(self.rfile.read(int(self.headers["content-length"]))))
            kind = "DELETE" if "delete" in job["configuration"]["query"]["query"] else "SELECT"
            job |= {"status": {"state": "DONE"}, "statistics": {"query": {"statementType": kind}}}
            self.do_GET()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(jobs[-1] | result).encode())

    with HTTPServer(("127.0.0.1", 0), StandIn) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        found = rows_of("select * from t", "bigquery://shop")
        assert found == {"zip": ["90210"], "price": [1.25], "id": [LONG_ID], "took": [86_520]}
        result["rows"][0]["f"][-1]["v"] = None
        assert rows_of("select * from t", "bigquery://shop")["took"] == [None]
        for error, told in [
            (exceptions.PermissionDenied("no session", [grpc.RpcError()]), ConfigError),
            (exceptions.ServiceUnavailable("no session", [grpc.RpcError()]), ConnectionLostError),
        ]:
            with monkeypatch.context() as patch, pytest.raises(told, match="no session"):
                patch.setattr(RowIterator, "to_arrow_iterable", Mock(side_effect=error))
                rows_of("select * from t", "bigquery://shop")
        with pytest.raises(ConfigError, match="one SELECT"):
            rows_of("with x as (select 1) delete t where true", "bigquery://shop")
        server.shutdown()
    assert jobs[-1]["configuration"]["dryRun"]
