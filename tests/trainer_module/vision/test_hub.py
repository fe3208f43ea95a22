"""The hub is a stand-in on loopback, which answers every request with one status and one commit."""

import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from headrace_common.errors import HeadraceError
from trainer_module.tasks.registry import parse_settings
from trainer_module.vision import hub

COMMIT = "c0ffee" + "0" * 34


@pytest.fixture
def hub_at(monkeypatch, tmp_path):
    def point(port):
        address = f"http://127.0.0.1:{port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # The client's waits to retry.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        point(closed.getsockname()[1])
        yield point


@contextmanager
def answering(status):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps({"id": "some/model", "sha": COMMIT}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def failure(name):
    with pytest.raises(HeadraceError) as raised:
        hub.folder_of(f"hf://{name}")
    assert "model.safetensors, or train from scratch" in str(raised.value)
    return raised.value.exit_code, str(raised.value)


def revisions(name):
    return list(parse_settings({"type": "detection", "pretrained": name}).revisions().values())


@pytest.mark.parametrize("name", ["some/model", hub.FOR_BOXES])
def test_a_closed_port_is_a_failure_to_retry(hub_at, name):
    code, message = failure(name)
    assert code == 1
    assert message.startswith(f"Cannot reach the model hub for {name}: ")


@pytest.mark.parametrize("name", ["some/model", hub.FOR_BOXES])
@pytest.mark.parametrize(("status", "code"), [(503, 1), (429, 1), (404, 2), (403, 2)])
def test_only_a_hub_that_refuses_the_model_blames_the_config(hub_at, name, status, code):
    with answering(status) as port:
        hub_at(port)
        found, message = failure(name)
    assert found == code
    assert f"answers with the status {status}" in message


def test_offline_mode_and_an_impossible_name_blame_the_config(hub_at, monkeypatch):
    assert failure("a/b/c")[0] == 2
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE forbids" in failure(hub.FOR_BOXES)[1]


def test_a_pinned_model_has_its_revision_without_the_hub(hub_at):
    assert revisions(hub.FOR_BOXES) == ["491b427b45c94c7fb0e78b5474cc919aff584bbf"]
    assert revisions(f"{hub.FOR_BOXES}@{COMMIT}") == [COMMIT]
    assert revisions(None) == revisions("./folder") == []


def test_any_other_model_has_the_revision_that_the_hub_named_last(hub_at):
    with answering(200) as port:
        hub_at(port)
        assert revisions("some/model") == [COMMIT]
    assert revisions("some/model") == [COMMIT]
