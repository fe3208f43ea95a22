"""The server under load and bad clients, and as operators run it."""

import http.client
import json
import re
import resource
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import grpc
import jsonschema
import pandas as pd
import psutil
import pyarrow as pa
import pytest
import requests
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from pipeline.data.tables.formats.opening import open_table
from pipeline.data.tables.reader import read
from pipeline.project.monitoring import monitor
from pipeline.registry.known_categories import KnownCategories
from pipeline.serving.server.metrics import Metrics
from pipeline.serving.server.requests import BadRequestError, Request
from pipeline.serving.server.rows import Converter
from pipeline.serving.server.servable import Observers, Piece, Servable
from pipeline.workspace.config.loader import load
from pipeline.workspace.records.prediction_log import ID, logged_files, logged_rows
from tests.serving import certificate_in, serving, wait_until
from tests.support import Project, customers
from trainer_module.data.tensors import canonical

pytestmark = pytest.mark.slow

PREDICT = "/v1/models/model:predict"
ROW = {"spend": 0.5, "plan": "pro", "visits": 3, "member": True, "since": "2024-03-25"}
HEAD = b"POST /v1/models/model:predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    table = customers().assign(member=lambda t: t.index % 2 == 0, since="2024-03-25")
    table["plan"] = table["plan"].replace("basic", "7")
    project = Project(tmp_path_factory.mktemp("production"), table, monitor={"id": "key"})
    project.run()
    return project


@pytest.fixture(scope="module")
def client(pushed):
    with serving(pushed, "--memory-mb", 64, "--grpc-port", 0, descriptors=400) as client:
        yield client


def connected(client):
    return socket.create_connection(("127.0.0.1", int(client.address.rpartition(":")[2])))


def counted(client, series):
    found = re.search(rf"^headrace_{re.escape(series)} (\S+)", client.ask("/metrics")[1], re.M)
    return float(found[1]) if found else 0


def test_conversion_equals_predicts(pushed):
    live = pushed.registry.live()
    known, path = KnownCategories.of(live), pushed.folder / "rows.jsonl"
    converter = Converter(live.layout, known)
    numbers = (
        st.floats(-1e6, 1e6) | st.integers(-9, 9) | st.sampled_from(["1.5", " 2", "NA", "x", 1e300])
    )
    cells = {
        "spend": numbers,
        "visits": numbers,
        "plan": st.sampled_from(["pro", " pro ", "Pro", "N/A", "", 7, 7.0, True]),
        "member": st.sampled_from([True, False, 1, 0, "yes", "F", "maybe"]),
        "since": st.sampled_from(
            ["2024-03-25", "2024-03-25T10:00:00+02:00", "25 Mar 2024", "soon"]
        ),
    }

    @settings(max_examples=60, deadline=None)
    @given(
        st.lists(
            st.fixed_dictionaries({n: s | st.none() for n, s in cells.items()}),
            min_size=1,
            max_size=3,
        )
    )
    def agree(rows):
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        (chunk,) = read(open_table(path, live.layout.options), live.layout, for_prediction=True)
        columns = {name: [row[name] for row in rows] for name in cells}
        for _ in ("first", "from memory"):
            if chunk.bad_rows:
                with pytest.raises(BadRequestError):
                    converter.converted(columns, 0)
                continue
            found, expected = converter.converted(columns, 0), known.respelled(chunk.rows)
            for column in converter.columns:
                wanted = canonical(expected[column.name], column)
                assert repr(pa.array(found[column.name]).to_pylist()) == repr(wanted.to_pylist())

    agree()


def test_classes_by_name_and_the_document_that_describes_them(client):
    status, answer = client.ask(PREDICT, body := {"instances": [ROW], "classes": True, "top_k": 1})
    assert (status, answer["classes"], answer["predictions"][0]["top_classes"]) == (
        200,
        ["no", "yes"],
        ["yes"],
    )
    assert client.ask("/v1/models/model/metadata")[1]["metadata"]["classes"] == ["no", "yes"]
    document = client.ask("/openapi.json")[1]
    route = document["paths"][PREDICT]["post"]
    for part, value in ((route["requestBody"], body), (route["responses"]["200"], answer)):
        jsonschema.validate(value, document | part["content"]["application/json"]["schema"])
    assert set(document["components"]["schemas"]["Row"]["properties"]) == set(ROW)


def test_unknown_fields_and_unseen_categories_are_counted_and_rows_are_logged(pushed, client):
    client.predictions([{**ROW, "plan": "gold", "colour": 1, "key": 17}])
    assert counted(client, 'unknown_fields_total{field="colour"}') == 1
    assert counted(client, 'unseen_categories_total{column="plan"}') == 1
    wait_until(lambda: "17" in logged(pushed))


def logged(project):
    """The logged rows, by their ids."""
    files = logged_files(project.root.predictions).get(1, [])
    batches = logged_rows(files, lambda path, cause: pytest.fail(f"{path}: {cause}"))
    return {i: rows[n : n + 1] for rows in batches for n, i in enumerate(rows[ID].to_pylist())}


def test_far_dates_and_long_ids_are_logged_and_monitored(pushed, client):
    far = ROW | {"since": "9999-12-31T23:59:59-05:00", "key": "far"}
    client.predictions([far, ROW | {"since": None, "key": "never"}])
    ids = [f"73100000000000000{digit}" for digit in range(4)]
    for spelled in (ids[0], f"{ids[1]}.0", f'"{ids[2]}"', f"7.{ids[3][1:]}e17", "7.32e17"):
        assert client.ask(PREDICT, f'[{{"spend": 0.5, "key": {spelled}}}]'.encode())[0] == 200
    client.predictions([ROW | {"key": "end"}])
    wait_until(lambda: "end" in logged(pushed))
    found = logged(pushed)
    assert {key for key in found if key and key.startswith("7")} == set(ids)
    assert found["far"]["input.since"].cast(pa.int64()).to_pylist() == [253_402_300_799_000]
    assert found["never"]["input.since"].null_count == 1
    pushed.write(pd.DataFrame({"key": [*ids, "far"], "churn": "yes"}), "labels.csv")
    assert monitor(load(pushed.path), str(pushed.folder / "labels.csv"), False).labelled == 5


def test_numbers_beyond_any_range_are_the_callers_fault(client):
    for number in ("1e400", "-1.5E+400", "9" * 400, "9" * 400 + ".5"):
        status, answer = client.ask(PREDICT, f'[{{"spend": {number}, "plan": "pro"}}]'.encode())
        assert (status, '"spend"' in answer["error"]) == (400, True)
    for route in ("", "/metadata", ":predict"):
        assert client.ask(f"/v1/models/model/versions/{'9' * 5000}{route}")[0] == 404


def test_bytes_that_are_no_example_are_refused_even_unscreened(pushed):
    servable = Servable(pushed.registry.live(), Observers(Metrics()), accept_data=True)
    with closing(servable):
        for junk in (b"junk", b"\xff\xfe\x00", b"\n\x04\n\x02\x10\xff"):
            (answer,) = servable.answer([Piece(Request("examples", 1, [junk]), 0, 1)])
            assert (answer.status, "tf.Example" in str(answer)) == (400, True)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (b"X: %s\r\n" % (b"a" * 60_000), b"200"),
        (b"X: %s\r\n" % (b"a" * 70_000), b"431"),
        (b"X: a\r\n" * 2_000_000, b"431"),
    ],
    ids=["within the limit", "one long", "many"],
)
def test_headers_are_limited_in_each_request(client, headers, status):
    with connected(client) as connection:
        for own, expected in ((b"X: %s\r\n" % (b"a" * 60_000), b"200"), (headers, status)):
            connection.sendall(b"GET /health HTTP/1.1\r\n%s\r\n" % own)
            with closing(http.client.HTTPResponse(connection)) as answer:
                answer.begin()
                assert (answer.status, bool(json.loads(answer.read()))) == (int(expected), True)


def test_a_large_request_is_served_in_pieces_in_order(client):
    spends = [number / 10_000 - 1 for number in range(20_000)]
    columns = {name: [value] * len(spends) for name, value in ROW.items()}
    outputs = client.ask(PREDICT, {"inputs": columns | {"spend": spends}})[1]["outputs"]
    for index in (0, 9_999, 19_999):
        (alone,) = client.predictions([ROW | {"spend": spends[index]}])
        assert outputs["probabilities"][index] == pytest.approx(alone["probabilities"], abs=1e-5)
    bad = client.ask(PREDICT, {"inputs": columns | {"spend": [*spends[1:], "x"]}})
    assert (bad[0], bad[1]["error"][:10]) == (400, "Row 19999:")
    assert client.ask(PREDICT, {"inputs": {"spend": [1] * 1_000_001}})[0] == 413


def test_stalled_uploads_use_up_only_their_share_and_leave_quietly(pushed, client):
    with connected(client) as stalled:
        stalled.sendall(HEAD % 9_000_000 + b" " * 5_000_000)
        large = json.dumps({"instances": [ROW] * 5000})
        wait_until(lambda: client.ask(PREDICT, large.encode())[0] == 503)
        assert client.headers["Retry-After"]
        assert client.predictions([ROW])
    wait_until(lambda: counted(client, 'requests_total{status="499"}') == 1)
    assert client.ask(PREDICT, large.encode())[0] == 200
    assert "Traceback" not in "".join(log.read_text() for log in pushed.root.logs.glob("serving/*"))


def test_the_memory_of_failed_requests_is_given_back(pushed):
    bad = json.dumps({"inputs": {"spend": ["x", *[0.5] * 900_000]}}).encode()
    with serving(pushed) as client:
        assert client.predictions([ROW])
        process = psutil.Process(client.process.pid)
        before = process.memory_info().rss
        assert [client.ask(PREDICT, bad)[0] for _ in range(10)] == [400] * 10
        assert client.predictions([ROW])
        wait_until(lambda: process.memory_info().rss < before + 100 * 2**20, seconds=30)


def test_silent_connections_make_way(client):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with ExitStack() as silent:
        first, *_ = [silent.enter_context(connected(client)) for _ in range(500)]
        assert client.predictions([ROW])
        first.settimeout(30)
        with pytest.raises((ConnectionResetError, IndexError)):
            first.recv(1)[0]


def grpc_request(**columns):
    inputs = {name: tf.make_tensor_proto(values) for name, values in columns.items()}
    return predict_pb2.PredictRequest(model_spec={"name": "model"}, inputs=inputs)


def test_grpc_answers_as_rest_does(client):
    with grpc.insecure_channel(client.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        answer = stub.Predict(
            grpc_request(**{name: [value] for name, value in ROW.items()}), timeout=60
        )
        assert (
            list(answer.outputs["probabilities"].float_val)
            == client.predictions([ROW])[0]["probabilities"]
        )
        asked = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": "model"})
        stub.GetModelMetadata(asked).metadata["signature_def"].Unpack(
            found := get_model_metadata_pb2.SignatureDefMap()
        )
        assert set(found.signature_def["serving_default"].inputs) == set(ROW)
        asked = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "model"})
        (state,) = (
            model_service_pb2_grpc.ModelServiceStub(channel)
            .GetModelStatus(asked)
            .model_version_status
        )
        assert (state.version, state.state) == (1, state.AVAILABLE)
        vast = grpc_request(spend=[1.0])
        vast.inputs["spend"].tensor_shape.dim[0].size = 10**12
        for request, code in (
            (vast, "RESOURCE_EXHAUSTED"),
            (grpc_request(spnd=[1.0]), "INVALID_ARGUMENT"),
        ):
            with pytest.raises(grpc.RpcError, match=code):
                stub.Predict(request)


def test_workers_with_tls_and_a_token_add_up_and_drain(pushed, tmp_path):
    certificate, key = certificate_in(tmp_path)
    options = ["--workers", 2, "--tls-cert", certificate, "--tls-key", key, "--grpc-port", 0]
    with serving(pushed, *options, env={"HEADRACE_TOKEN": "open sesame"}) as client:

        def ask(path, body=None, token="open sesame"):
            with requests.Session() as session:
                session.trust_env, session.verify = False, str(certificate)
                headers = {"Authorization": f"Bearer {token}"}
                return session.request(
                    "POST" if body else "GET", client.address + path, json=body, headers=headers
                )

        assert [ask(PREDICT, [ROW], "open").status_code, ask("/ready", token="").status_code] == [
            401,
            200,
        ]
        with ThreadPoolExecutor(8) as pool:
            assert {r.status_code for r in pool.map(ask, [PREDICT] * 40, [[ROW]] * 40)} == {200}
        wait_until(lambda: 'requests_total{status="200"} 40.0' in ask("/metrics").text)
        login = grpc.ssl_channel_credentials(certificate.read_bytes())
        with grpc.secure_channel(client.grpc, login, [("grpc.enable_http_proxy", 0)]) as channel:
            predict = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict
            assert predict(
                grpc_request(spend=[1.0]), metadata=[("authorization", "Bearer open sesame")]
            ).outputs
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                predict(grpc_request(spend=[1.0]))

        context, body = (
            ssl.create_default_context(cafile=certificate),
            json.dumps([ROW | {"key": "last"}]).encode(),
        )
        with context.wrap_socket(connected(client), server_hostname="localhost") as slow:
            slow.sendall(
                (HEAD % len(body)).replace(
                    b"Host: x", b"Host: x\r\nAuthorization: Bearer open sesame"
                )
            )
            time.sleep(0.5)
            client.process.terminate()
            wait_until(lambda: ask("/ready").status_code == 503)
            slow.sendall(body)
            assert slow.recv(100).startswith(b"HTTP/1.1 200")
        assert client.process.wait(60) == 143
    assert "last" in set(pd.read_parquet(pushed.root.predictions / "1")["prediction_id"])
