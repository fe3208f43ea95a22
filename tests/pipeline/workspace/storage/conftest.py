from datetime import UTC, datetime

import pytest

from headrace_common.locations import resolved
from pipeline.workspace.storage import objects, stores


class Bucket:
    """A stand-in for a bucket without conditional writes, in a local folder."""

    def __init__(self, folder, monkeypatch):
        self._folder, self._monkeypatch = folder, monkeypatch
        self.path = folder / "store" / "bucket"
        self.is_down = False

    def _file(self, key):
        if self.is_down:
            raise OSError("Couldn't connect to server")
        return self.path / key

    def find(self, key):
        if not (file := self._file(key)).is_file():
            return None
        status = file.stat()
        modified = datetime.fromtimestamp(status.st_mtime, UTC)
        return stores.StoredObject(key, status.st_size, modified, str(status.st_mtime_ns))

    def under(self, prefix):
        keys = (file.relative_to(self.path).as_posix() for file in self._file(prefix).rglob("*"))
        return filter(None, map(self.find, keys))

    def download(self, key, target):
        target.write(self._file(key).read_bytes())

    def upload(self, key, source):
        self._file(key).parent.mkdir(parents=True, exist_ok=True)
        self._file(key).write_bytes(source.read())

    def create(self, key, _content):
        raise stores.StorageError.of(key, OSError("NotImplemented"), 501)

    def delete(self, key):
        self._file(key).unlink(missing_ok=True)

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
    monkeypatch.setattr(stores, "_bucket", lambda *_: bucket)
    monkeypatch.setattr(objects, "SECONDS_BETWEEN_TRIES", 0.02)
    return bucket
