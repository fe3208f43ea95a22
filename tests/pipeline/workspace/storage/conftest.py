import pytest
from pyarrow import fs

from headrace_common.locations import resolved
from pipeline.workspace.storage import objects, stores, uploads


class Bucket:
    """A stand-in for an object store: Arrow's file system over a local folder."""

    def __init__(self, folder, monkeypatch):
        self._folder, self._monkeypatch = folder, monkeypatch
        self.path = folder / "store" / "bucket"
        self.is_down = False

    def opened(self, url):
        if self.is_down:
            raise OSError("Couldn't connect to server")
        system = fs.SubTreeFileSystem(str(self.path.parent), fs.LocalFileSystem())
        return system, url.partition("://")[2]

    def put(self, url, source):
        if self.is_down:
            raise stores.StorageError.of(url, OSError("Couldn't connect to server"))
        file = self.path.parent / url.partition("://")[2]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(source.read())

    def on(self, machine, key):
        """The key's path in this machine's mirror."""
        self._monkeypatch.setenv("HEADRACE_CACHE", str(self._folder / machine))
        return resolved(f"s3://bucket/{key}")

    def keys(self, prefix=""):
        files = filter(lambda path: path.is_file(), (self.path / prefix).rglob("*"))
        return sorted(file.relative_to(self.path / prefix).as_posix() for file in files)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    bucket = Bucket(tmp_path, monkeypatch)
    bucket.path.mkdir(parents=True)
    monkeypatch.setattr(stores, "opened", bucket.opened)
    monkeypatch.setattr(uploads, "put", bucket.put)
    monkeypatch.setattr(objects, "SECONDS_BETWEEN_TRIES", 0.02)
    return bucket
