import json
import shutil
from contextlib import closing
from hashlib import sha256
from urllib.parse import quote

import pyarrow as pa
import pytest
from ml_metadata.proto.metadata_store_pb2 import STRING, Artifact, ArtifactType

from headrace_common.errors import ConfigError
from pipeline.components.runners.nodes import launch
from pipeline.components.runners.session import run_one_stage
from pipeline.data.sql.connection import ConnectionLostError, QueryError
from pipeline.data.sql.databases import connect
from pipeline.data.sql.queries import run_query
from pipeline.workspace.config.database import DATA_PASSWORD_VARIABLE
from pipeline.workspace.config.deployment import PASSWORD_VARIABLE
from pipeline.workspace.config.loader import load
from pipeline.workspace.metadata.opening import open_store
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.records.root import Root
from tests.pipeline.data.sql.test_marks import CONDITIONS, ORDERS, result
from tests.pipeline.data.sql.test_queries import rows_of
from tests.services.postgresql import PASSWORD, cursor_on, postgresql
from tests.services.programs import Relay, free_port
from tests.serving import certificate_in
from tests.support import REPOSITORY, Project, customers, headrace

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def port(environment):
    with postgresql() as port:
        environment.setenv(PASSWORD_VARIABLE, PASSWORD)
        environment.setenv(DATA_PASSWORD_VARIABLE, PASSWORD)
        with cursor_on(port) as cursor:
            cursor.adbc_ingest("people", pa.table(customers()))
        yield port


@pytest.fixture
def url(port):
    return f"postgresql://ml@127.0.0.1:{port}/lineage?sslmode=require"


@pytest.fixture
def shop(port):
    return f"postgresql://ml@127.0.0.1:{port}/postgres"


def root_at(folder, url):
    return Root.of(load(Project(folder, customers(), metadata=url).path, ()).require_valid())


def files_with_the_password(folder):
    return [path for path in folder.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]


def test_two_pipelines_share_a_server_and_no_file_has_its_password(url, tmp_path):
    project = Project(tmp_path, customers(), metadata=url)
    done = project.command("run")
    assert done.returncode == 0, done.stderr
    project.run("name=other", through="ExampleGen")
    assert project.run("train.seed=1", "gate.tolerance=0.2").verdict == "pushed"
    assert project.command("rollback").returncode == 0
    assert [run["status"] for run in json.loads(project.command("runs", "--json").stdout)] == [
        "pushed"
    ] * 2
    assert len(json.loads(project.command("lineage", "--json").stdout)["stages"]) == 8
    assert project.command("compile", "--to", "airflow", "-o", "dag.py").returncode == 0
    assert not project.root.metadata.exists()
    assert not files_with_the_password(tmp_path)


def test_sixty_spans_of_a_query_of_two_lines_are_tuned_and_rolled_back(url, shop, tmp_path):
    query = r"""select spend, regexp_replace(plan, '\s+', '') as "the plan", churn
        from people where (abs(spend) * 10000)::int % 60 + 1 = {SPAN}"""
    data = {"database": shop, "query": query, "spans": "select generate_series(1, 60)"}
    data["label"] = "churn"
    project = Project(tmp_path, name="spans", data=data, metadata=url, tune={"trials": 2})
    assert project.run().verdict == "pushed"
    stages = Store(project.last_root).stages(project.last.run)
    assert stages["Tuner"].status == "ran"
    assert stages["Pusher"].config["data"]["query"] == query
    assert len(stages["ExampleGen"].record.model_dump_json()) > 2704
    assert project.run().verdict == "unchanged"
    assert project.run("tune=null", "train.seed=1", "gate.tolerance=0.2").verdict == "pushed"
    assert project.command("rollback").returncode == 0
    lineage = project.command("lineage", "--json").stdout
    assert json.dumps(query) in lineage
    assert "Tuner" in lineage


def test_any_text_is_kept_and_plain_properties_stay_plain(url, port, tmp_path):
    store = open_store(root_at(tmp_path, url))
    long = "".join(sha256(bytes([n])).hexdigest() for n in range(200))
    texts = {"path": "C:\\new'; --", "long": long, "limit": long[:2595], "nul": "a\0b", "ok": "é"}
    kind = store.put_artifact_type(ArtifactType(name="Texts", properties={"typed": STRING}))
    artifact = Artifact(type_id=kind, uri="/a\\b", properties={"typed": {"string_value": "\\d"}})
    artifact.custom_properties["struct"].struct_value["long"] = long
    for values in (list(texts.values()), list(texts.values())[::-1], list(texts.values())):
        for name, text in zip(texts, values, strict=True):
            artifact.custom_properties[name].string_value = text
        (artifact.id,) = store.put_artifacts([artifact])
        (found,) = store.get_artifacts_by_uri("/a\\b")
        assert dict(found.custom_properties) == dict(artifact.custom_properties)
        assert (found.uri, found.properties["typed"].string_value) == ("/a\\b", "\\d")
    with cursor_on(port, "lineage") as cursor:
        cursor.execute("select string_value from artifactproperty where name = 'ok'")
        assert cursor.fetchall() == [("é",)]


@pytest.mark.parametrize("name", ["ml-lineage", "Lineage", "our%20'runs%22"])
def test_the_database_may_have_any_name(port, tmp_path, name):
    root = root_at(tmp_path, f"postgresql://ml@127.0.0.1:{port}/{name}")
    for _ in ("created", "opened"):
        assert Store(root).run_ids() == []
    with cursor_on(port, name) as cursor:
        cursor.execute("select count(*) from mlmdenv")


def test_a_user_needs_only_their_own_database(port, tmp_path):
    with cursor_on(port) as cursor:
        cursor.execute(f"create user team password $${PASSWORD}$$")
        cursor.execute("create database team owner team")
        cursor.execute("revoke connect on database postgres from public")
    assert Store(root_at(tmp_path, f"postgresql://team@127.0.0.1:{port}/team")).run_ids() == []
    with pytest.raises(ConfigError, match="is absent, and cannot be created"):
        Store(root_at(tmp_path, f"postgresql://team@127.0.0.1:{port}/other"))


def test_a_stage_outlives_the_servers_idle_connections(url, port, tmp_path, monkeypatch):
    def launch_and_end_connections(*arguments):
        launch(*arguments)
        with cursor_on(port) as cursor:
            others = "pg_stat_activity where datname = 'lineage'"
            cursor.execute(f"select pg_terminate_backend(pid, 5000) from {others}")
            cursor.fetchall()

    monkeypatch.setattr("pipeline.components.runners.nodes.launch", launch_and_end_connections)
    config = Project(tmp_path, customers(), name="idle", metadata=url).check().config
    with Root.of(config).locked():
        run_one_stage(config, "daily", "LiveModel")
    assert list(Store(Root.of(config)).stages("daily")) == ["LiveModel"]


def test_a_wrong_or_misplaced_password_is_named_and_not_repeated(url, tmp_path):
    project = Project(tmp_path, customers(), metadata=url)
    wrong = project.command("run", env={PASSWORD_VARIABLE: "wrong-s3cret"})
    misplaced = project.command("check", "--set", f"metadata={url.replace('@', ':s3cret@')}")
    assert (wrong.returncode, misplaced.returncode) == (2, 2)
    assert "password authentication failed" in wrong.stderr
    assert PASSWORD_VARIABLE in misplaced.stderr
    assert "s3cret" not in wrong.stderr + misplaced.stderr


def test_an_unknown_certificate_is_a_bad_config_and_an_outage_is_not(url, port, tmp_path):
    project = Project(tmp_path, customers(), metadata=url)
    strict = url.replace("require", f"verify-full&sslrootcert={certificate_in(tmp_path)[0]}")
    unknown = project.command("run", "--set", f"metadata={strict}")
    assert (unknown.returncode, "certificate verify failed" in unknown.stderr) == (2, True)
    away = project.command("run", "--set", f"metadata={url.replace(str(port), str(free_port()))}")
    assert (away.returncode, "Cannot reach the metadata" in away.stderr) == (1, True)


def test_the_databases_types_count(shop):
    key = "5b1f0c1e-0000-4000-8000-000000000001"
    query = f"""select '90210' as zip, 1.200::numeric as price, 0.1::real as rate,
        '{key}'::uuid as key,
        true as paid, timestamptz '2024-01-01 12:00+02' as seen, interval '2 min' as took,
        'infinity'::date as ends, null::int as absent, 12345678901234567890 as "Long id"; -- end"""
    found = {name: values[0] for name, values in rows_of(query, shop).items()}
    assert found.pop("seen").hour == 10
    assert list(found.values()) == [
        "90210",
        1.2,
        0.1,
        key,
        True,
        120,
        None,
        None,
        "12345678901234567890",
    ]


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("select\nspnd from people", 'column "spnd" does not exist\nLINE 2'),
        ("select * from people a, people b", '2 columns named "spend"'),
        ("select * from people for update", "read-only"),
        ("select 1 / (900000 - n) from generate_series(1, 900000) n", "division by zero"),
    ],
)
def test_a_bad_query_has_the_databases_words(shop, query, problem):
    with pytest.raises(ConfigError, match=problem):
        rows_of(query, shop)


def test_one_connection_sees_one_snapshot_with_spans(shop, port):
    query = "select count(*) from people where date '{YYYY}-{MM}-{DD}' + {SPAN} = '2031-05-03'"
    span = {"YYYY": "2031", "MM": "05", "DD": "01", "SPAN": "2"}
    with connect(shop, None) as connection, cursor_on(port) as cursor:
        before = list(run_query(connection, query, span))[-1][0][0].as_py()
        cursor.execute("insert into people select * from people limit 1")
        assert list(run_query(connection, query, span))[-1][0][0].as_py() == before >= 600


@pytest.mark.parametrize("kind", ["timestamptz", "text"])
def test_a_span_has_its_own_rows_from_midnight_utc(shop, port, kind, monkeypatch):
    with cursor_on(port) as cursor:
        cursor.execute("set time zone 'UTC'")
        cursor.execute(f"create table orders_{kind} (id int, placed {kind})")
        cursor.execute(ORDERS.replace("orders", f"orders_{kind}"))
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    with connect(shop, None) as connection:
        query = f"select id from orders_{kind} where "
        assert {c: result(connection, query + c) for c in CONDITIONS} == CONDITIONS
        texts = r"select E'\'' || $$a /* b */ c$$ /* ' /* */ */ || timestamp '{YYYY}-{MM}-{DD}'"
        assert result(connection, texts) == ["'a /* b */ c2031-05-31 00:00:00"]


@pytest.mark.parametrize("row", [1, 900_000])
@pytest.mark.parametrize("state", ["40001", "53100", "57014", "22012"])
def test_a_passing_failure_amid_the_rows_is_no_fault_of_the_query(shop, port, state, row):
    body = f"begin if n = {row} then raise sqlstate '{state}'; end if; return n; end"
    with cursor_on(port) as cursor:
        cursor.execute(
            f"create or replace function f(n int) returns int as $${body}$$ language plpgsql"
        )
    told = QueryError if state == "22012" else ConnectionLostError
    with connect(shop, None) as connection, pytest.raises(told, match=state):
        list(run_query(connection, "select f(n), 0.5::float8 from generate_series(1, 900000) n"))


def test_a_lost_connection_is_exit_1_and_leaves_nothing(port, tmp_path):
    query = "select people.*, n from generate_series(1, 5000) n, people"
    with closing(Relay(port, most_bytes=60 * 2**20)) as relay:
        data = {"database": f"postgresql://ml@127.0.0.1:{relay.port}/postgres", "query": query}
        project = Project(tmp_path, data=data | {"label": "churn"})
        lost = project.command("run")
    assert (lost.returncode, "cannot be reached" in lost.stderr) == (1, True), lost.stderr
    assert not list(project.root.parts.iterdir())
    away = f"data.database=postgresql://ml@127.0.0.1:{free_port()}/postgres"
    assert project.command("check", "--set", away).returncode == 1


def test_the_example_goes_from_two_tables_to_a_served_model(port, tmp_path):
    folder = shutil.copytree(REPOSITORY / "examples/shop", tmp_path / "shop")
    with cursor_on(port) as cursor:
        for statement in filter(str.strip, (folder / "tables.sql").read_text().split(";")):
            cursor.execute(statement)
    login = f"ml:{quote(PASSWORD)}@127.0.0.1:{port}"
    env = {"SHOP_DATABASE": f"postgresql://{login}/postgres", DATA_PASSWORD_VARIABLE: ""}
    quick = ["--set", "task.learners=[trees]"]
    for arguments in (["run", *quick], ["compile", "--to", "airflow", "-o", "dag.py"]):
        done = headrace(*arguments, "returns.yaml", cwd=folder, env=env)
        assert done.returncode == 0, done.stderr
    assert (folder / "runs/returns/serving/1/saved_model.pb").exists()
    assert not files_with_the_password(folder)
