"""Machines that push to one folder of an object store. Each has a mirror of its own."""

import itertools
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from google.protobuf import text_format
from pyarrow import fs
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from headrace_common.locations import MIRROR
from pipeline.registry import uploads
from pipeline.registry.versions import BrokenVersionError, LiveVersionChangedError, Registry
from pipeline.workspace.records.root import Root
from pipeline.workspace.storage import conditional, mirror

pytestmark = pytest.mark.slow


class Killed(BaseException):
    pass


class Bucket:
    def __init__(self, files, scheme, folder):
        self.files, self._scheme, self._folder = files, scheme, folder
        self.key = f"bucket/{uuid.uuid4().hex}"

    def registry(self, machine):
        root = self._folder / machine / MIRROR / self._scheme / self.key
        return Registry(root / "serving", Root(root))

    def push(self, machine, replaces=0, model_file="saved_model.pb"):
        """Every file of the model has the machine's name in it."""
        model = self._folder / machine / "model"
        for name in (model_file, "variables/data", f"assets/{machine}"):
            (model / name).parent.mkdir(parents=True, exist_ok=True)
            (model / name).write_text(machine)
        return self.registry(machine).publish(model, lambda draft: None, replaces).number

    def put(self, name):
        with self.files.open_output_stream(f"{self.key}/serving/{name}") as stream:
            stream.write(b"other")

    def read(self, number):
        folder = f"{self.key}/serving/{number}"
        found = self.files.get_file_info(fs.FileSelector(folder, True, recursive=True))
        return {
            entry.path.removeprefix(f"{folder}/"): self.files.open_input_stream(entry.path).read()
            for entry in found
            if entry.is_file
        }


def model_of(machine):
    return dict.fromkeys(
        ("saved_model.pb", "variables/data", f"assets/{machine}"), machine.encode()
    )


@pytest.fixture(params=["s3", "gs"])
def bucket(request, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "SECONDS_OF_GRACE", 0.1)
    if request.param == "s3":
        return Bucket(request.getfixturevalue("s3").files, "s3", tmp_path)
    return Bucket(request.getfixturevalue("gcs"), "gs", tmp_path)


def before_storing(monkeypatch, name, action):
    """Calls `action` once, when the first upload of that name is about to begin."""
    store, calls = mirror.store, itertools.count()

    def delayed(path, *arguments, **options):
        if path.name == name and not next(calls):
            action()
        store(path, *arguments, **options)

    monkeypatch.setattr(mirror, "store", delayed)


def kill():
    raise Killed


def test_of_many_writers_to_s3_exactly_one_creates_an_object(s3):
    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(lambda n: conditional.create("s3://bucket/one", b"%d" % n), range(6)))
    assert won.count(True) == 1
    assert s3.files.open_input_stream("bucket/one").read() == b"%d" % won.index(True)


def test_a_push_that_finds_the_number_claimed_waits_and_loses(bucket, monkeypatch):
    monkeypatch.setattr(uploads, "SECONDS_OF_GRACE", 60)
    is_waiting, settle, second = threading.Event(), uploads.Claim.settle, []
    monkeypatch.setattr(uploads.Claim, "settle", lambda claim: (is_waiting.set(), settle(claim)))
    with ThreadPoolExecutor() as pool:

        def push_meanwhile():
            second.append(pool.submit(bucket.push, "second"))
            assert is_waiting.wait(60)

        before_storing(monkeypatch, "variables", push_meanwhile)
        assert bucket.push("first") == 1
    assert isinstance(second[0].exception(), LiveVersionChangedError)
    assert (bucket.read(1), bucket.read(2)) == (model_of("first"), {})


def test_an_upload_that_goes_on_after_a_long_stall_overwrites_nothing(bucket, monkeypatch):
    before_storing(monkeypatch, "variables", lambda: bucket.push("quick"))
    with pytest.raises(LiveVersionChangedError, match="2"):
        bucket.push("slow")
    assert (bucket.read(1), bucket.read(2)) == ({}, model_of("quick"))


def test_a_claim_that_was_voided_cannot_commit(bucket, monkeypatch):
    theirs = uploads.Claim(bucket.registry("other").folder / "1")
    before_storing(monkeypatch, "variables", theirs.give_up)
    with pytest.raises(uploads.OvertakenError):
        bucket.push("slow")
    assert bucket.read(1) == {}


def test_a_dead_machines_half_upload_is_cleared_and_its_number_passed_over(bucket, monkeypatch):
    before_storing(monkeypatch, "variables", kill)
    with pytest.raises(Killed):
        bucket.push("dead")
    assert bucket.read(1) == {"assets/dead": b"dead"}
    assert bucket.push("next") == 2
    assert (bucket.read(1), bucket.read(2)) == ({}, model_of("next"))


def test_a_push_that_died_after_it_committed_is_finished_by_the_next(bucket, monkeypatch):
    before_storing(monkeypatch, "saved_model.pb", kill)
    with pytest.raises(Killed):
        bucket.push("dead")
    with pytest.raises(LiveVersionChangedError, match="1"):
        bucket.push("next")
    assert bucket.read(1) == model_of("dead")
    assert bucket.push("next", replaces=1) == 2


def test_a_model_without_a_graph_becomes_a_version_only_with_its_marker(bucket, monkeypatch):
    before_storing(monkeypatch, "headrace_model.txt", kill)
    with pytest.raises(Killed):
        bucket.push("dead", model_file="model.onnx")
    assert bucket.registry("next").versions() == []
    with pytest.raises(LiveVersionChangedError, match="1"):
        bucket.push("next")
    assert {*bucket.read(1)} == {
        "model.onnx",
        "variables/data",
        "assets/dead",
        uploads.LAST_FILES[1],
    }
    assert bucket.push("next", replaces=1) == 2
    assert bucket.push("third", replaces=2, model_file="model.onnx") == 3
    assert [version.number for version in bucket.registry("new").versions()] == [1, 2, 3]


def test_an_upload_without_a_claim_is_cleared_but_other_objects_stay(bucket):
    bucket.put("1/variables/left-over")
    bucket.put("2/notes.txt")
    assert [bucket.push("first"), bucket.push("second", replaces=1)] == [1, 3]
    assert (bucket.read(1), bucket.read(2)) == (model_of("first"), {"notes.txt": b"other"})


def test_a_version_that_the_store_has_lost_is_missed_with_or_without_a_mirror(bucket):
    bucket.push("first")
    bucket.push("first", replaces=1)
    bucket.files.delete_file(f"{bucket.key}/serving/2/saved_model.pb")
    for machine in ("first", "new"):
        with pytest.raises(BrokenVersionError, match="live version 2 is lost"):
            bucket.registry(machine).live()
    assert bucket.push("new", replaces=2) == 3


@contextmanager
def answering(*statuses):
    """A stand-in for a store. Yields its address, and the requests that it gets."""
    requests, answers = [], iter(statuses)
    codes = {409: "ConditionalRequestConflict", 412: "PreconditionFailed", 501: "NotImplemented"}

    class Handler(BaseHTTPRequestHandler):
        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            requests.append(self)
            status = next(answers)
            body = f"<Error><Code>{codes[status]}</Code></Error>".encode() if status > 200 else b""
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_PUT  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_cloud_storage_is_given_the_condition_which_its_emulator_ignores(environment, monkeypatch):
    with answering(412) as (address, requests):
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", address)
        assert not conditional.create("gs://bucket/one", b"mine")
    assert "ifGenerationMatch=0" in requests[0].path


def test_a_conflict_is_tried_again_a_few_times_and_always_with_the_condition(s3, monkeypatch):
    monkeypatch.setattr(conditional, "_SECONDS_AFTER_A_CONFLICT", 0)
    with answering(409, 412, 501, *[409] * 100) as (address, requests):
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        assert not conditional.create("s3://bucket/one", b"mine")
        for status in (501, 409):
            with pytest.raises(mirror.StorageError, match="s3://bucket/one") as raised:
                conditional.create("s3://bucket/one", b"mine")
            assert raised.value.status == status
    assert [request.headers["If-None-Match"] for request in requests] == ["*"] * 9


def test_tf_serving_is_sent_only_where_it_can_read(bucket):
    uploads.announce(bucket.registry("first").folder / "1", "taxi")
    with bucket.files.open_input_stream(f"{bucket.key}/serving/{uploads.SERVING_CONFIG}") as stored:
        (served,) = text_format.Parse(stored.read(), ModelServerConfig()).model_config_list.config
    paths = {"gcs": f"gs://{bucket.key}/serving", "s3": "/models/taxi"}
    assert served.base_path == paths[bucket.files.type_name]
