"""A bucket's region, with a stand-in for S3's answer, and a store without conditional writes."""

import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from headrace_common.locations import resolved
from pipeline.workspace.storage import conditional, objects
from tests.files import write


@pytest.fixture
def regions(monkeypatch, tmp_path):
    """The region that each request was signed for. As S3 does, the server redirects a wrong one."""
    signed_for = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            signed_for.append(self.headers["Authorization"].split("/")[2])
            region = "eu-west-1" if self.path.startswith("/in-ireland/") else "us-west-2"
            self.send_response(200 if signed_for[-1] == region else 301)
            self.send_header("x-amz-bucket-region", region)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {
            "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "test-key",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_REGION": "us-west-2",
            "HEADRACE_CACHE": str(tmp_path),
            "no_proxy": "127.0.0.1",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        yield signed_for
        server.shutdown()


def test_a_buckets_own_region_comes_before_the_callers(regions):
    for _ in range(2):
        objects.download(resolved("s3://in-ireland/one"), io.BytesIO())
    assert regions == ["us-west-2", "eu-west-1", "eu-west-1"]


def test_the_callers_region_is_tried_first_at_the_server_that_is_named(regions):
    objects.download(resolved("s3://other/one"), io.BytesIO())
    assert regions == ["us-west-2"]


def test_without_conditions_a_rival_in_the_same_instant_is_noticed(bucket, monkeypatch):
    monkeypatch.setattr(
        conditional.time, "sleep", lambda _: write(bucket.path / "fought", "theirs")
    )
    assert conditional.write_once(bucket.on("a", "fought"), b"ours") == b"theirs"
    assert conditional.write_once(bucket.on("a", "alone"), b"ours") == b"ours"
    assert conditional.write_once(bucket.on("b", "alone"), b"late") == b"ours"
