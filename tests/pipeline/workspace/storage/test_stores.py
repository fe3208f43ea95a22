"""A bucket's region, with a stand-in for S3's answer, and a store without conditional writes."""

import pytest

from pipeline.workspace.storage import conditional, stores, uploads
from tests.files import write


@pytest.fixture
def regions(monkeypatch):
    def resolve(bucket):
        if bucket != "in-ireland":
            raise OSError("Couldn't connect to server")
        return "eu-west-1"

    monkeypatch.setattr(stores.fs, "resolve_s3_region", resolve)
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)


def test_a_buckets_own_region_comes_before_the_callers(regions):
    assert (stores.region_of("in-ireland"), stores.region_of("other")) == ("eu-west-1", "us-west-2")


def test_amazon_is_not_asked_about_another_servers_bucket(regions, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    assert stores.region_of("in-ireland") == "us-west-2"


def test_without_conditions_a_rival_in_the_same_instant_is_noticed(bucket, monkeypatch):
    def unknown(url, _content):
        raise stores.StorageError.of(url, OSError("NotImplemented"), 501)

    monkeypatch.setattr(uploads, "put_if_absent", unknown)
    monkeypatch.setattr(
        conditional.time, "sleep", lambda _: write(bucket.path / "fought", "theirs")
    )
    assert conditional.write_once(bucket.on("a", "fought"), b"ours") == b"theirs"
    assert conditional.write_once(bucket.on("a", "alone"), b"ours") == b"ours"
    assert conditional.write_once(bucket.on("b", "alone"), b"late") == b"ours"
