"""A real `headrace serve` process on loopback."""

import json
import re
import resource
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager


class Client:
    def __init__(self, line, process):
        self.address, self.process = re.search(r"https?://127\.0\.0\.1:\d+", line)[0], process
        self.grpc = line.partition("gRPC at ")[2].strip()

    def ask(self, path="/v1/models/model:predict", body=None):
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = direct.open(self.address + path, data, timeout=120)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            text, self.headers = response.read().decode(), response.headers
            return response.status, json.loads(text) if text.startswith("{") else text

    def curl(self, *options):
        url = f"{self.address}/v1/models/model:predict"
        command = ["curl", "-q", "-sS", "--noproxy", "*", "-w", "\n%{http_code}", *options, url]
        answer, _, status = subprocess.check_output(command, text=True).rpartition("\n")
        return int(status), json.loads(answer)

    def predictions(self, rows, path="/v1/models/model:predict"):
        status, answer = self.ask(path, {"instances": rows})
        assert status == 200, answer
        return answer["predictions"]

    def wait_for(self, version):
        wait_until(lambda: self.ask("/health")[1]["version"] == version)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextmanager
def serving(project, *options, env=None, descriptors=None):
    with project.command("serve", "--port", 0, *options, env=env, start_only=True) as server:
        try:
            if descriptors:
                resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (descriptors, descriptors))
            line = server.stderr.readline()
            assert "Serving version" in line, line + server.stderr.read()
            yield Client(line, server)
        finally:
            server.terminate()


def certificate_in(folder):
    """A certificate for loopback that signs itself, and its key."""
    certificate, key = folder / "server.crt", folder / "server.key"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext"
    names = "subjectAltName=IP:127.0.0.1,DNS:localhost"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), names, *files], check=True, capture_output=True)
    return certificate, key
