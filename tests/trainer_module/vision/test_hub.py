"""The hub is a stand-in on loopback, which answers every request with one status."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from headrace_common.errors import HeadraceError
from trainer_module.vision.backbones import Backbone
from trainer_module.vision.settings import ImageSettings

pytest.importorskip("keras_hub")


@pytest.fixture
def failure_with(monkeypatch, tmp_path):
    from huggingface_hub import constants

    def load(port):
        address = f"http://127.0.0.1:{port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # The client's waits to retry.
        with pytest.raises(HeadraceError) as failure:
            Backbone(ImageSettings.model_construct(pretrained="hf://some/model"))
        return failure.value.exit_code, str(failure.value)

    return load


def test_a_closed_port_is_a_failure_to_retry(failure_with):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        code, message = failure_with(closed.getsockname()[1])
    assert code == 1
    assert message.startswith("Cannot reach the model hub for some/model: ")


@pytest.mark.parametrize(
    ("status", "code", "problem"),
    [(503, 1, "answers with the status 503"), (404, 2, "task.pretrained: cannot load")],
)
def test_only_a_hub_that_lacks_the_model_blames_the_config(failure_with, status, code, problem):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(status)

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            found, message = failure_with(server.server_port)
        finally:
            server.shutdown()
    assert found == code
    assert problem in message
