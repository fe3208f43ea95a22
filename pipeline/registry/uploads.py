"""Uploads a version to an object store, where no lock keeps two machines apart.

Two objects, each created with a conditional write, decide who gets a version number. The claim says
which machine may upload under that number. The outcome is either the version's last file, which
that machine writes when all other files are uploaded, or `void`, which any machine may write after
waiting long enough. A void number is never used, so late uploads of a slow machine reach no
version.
"""

import itertools
import json
import secrets
import time
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path

from headrace_common import atomic
from headrace_common.errors import HeadraceError
from headrace_common.locations import portable
from headrace_common.progress import watcher
from pipeline.registry.version_folder import record_number
from pipeline.workspace.storage import mirror
from pipeline.workspace.storage.conditional import write_once
from trainer_module.export.model_files import EXTRAS

_GRAPH, _MARKER = "saved_model.pb", "headrace_model.txt"
LAST_FILES = (_GRAPH, _MARKER)
"""Each version has one of these, which is uploaded last. On an object store, a version exists once
it has it. The marker stands in for the graph of a model that is not a SavedModel."""
SECONDS_OF_GRACE = 30.0
"""How long a push waits for the machine that holds a claim, which may have died."""

SERVING_CONFIG = "headrace-models.config"

_LOCAL_MODELS = "/models"  # Where TF Serving's own image looks for them.
_CLAIMS = ".claims"
_VOID, _DONE = b"void", b"done"
_MARKER_TEXT = b"This model is not a SavedModel. assets.extra/model.json names its runtime.\n"
_PARTS_OF_A_VERSION = {
    *("assets", "variables", "fingerprint.pb", "keras_metadata.pb", "model.onnx"),
    str(EXTRAS),
}


class OvertakenError(HeadraceError):
    def __init__(self) -> None:
        super().__init__("another machine began a push while this one was still uploading")


def add_last_file(draft: Path) -> None:
    """Gives the marker to a version that has no graph."""
    if not (draft / _GRAPH).exists():
        (draft / _MARKER).write_bytes(_MARKER_TEXT)


def last_file_among(names: Container[str]) -> str:
    """Returns the last file of a version that has the files with these names."""
    return _GRAPH if _GRAPH in names else _MARKER


def upload(ready: Path, first_number: int, require_unchanged: Callable[[], None]) -> Path:
    """Uploads the folder `ready` under the first free version number, and returns its new path.

    `require_unchanged` must raise if another version has gone live, or a hold has begun.
    """
    claims = (Claim(ready.with_name(str(number))) for number in itertools.count(first_number))
    while not (claim := next(claims)).take():
        claim.settle()
        require_unchanged()
    try:
        require_unchanged()
        record_number(ready, int(claim.folder.name))
        claim.fill(ready)
        require_unchanged()
    except Exception:
        with suppress(mirror.StorageError):  # If this fails too, the next push voids the claim.
            claim.give_up()
        raise
    if not claim.commit():
        require_unchanged()
        raise OvertakenError
    return claim.folder


def announce(version: Path, name: str) -> None:
    """Writes a model config that tells TF Serving which version to load.

    Without it, TF Serving takes a half-uploaded folder for a version. It reads `gs://` but not
    `s3://`, so for S3 the config names the place of a local copy.
    """
    url = portable(version.parent)
    folder = url if url.startswith("gs://") else f"{_LOCAL_MODELS}/{name}"
    model = f"name: {json.dumps(name)} base_path: {json.dumps(folder)}"
    policy = f"model_version_policy {{ specific {{ versions: {version.name} }} }}"
    config = f'model_config_list {{ config {{ {model} model_platform: "tensorflow" {policy} }} }}\n'
    _overwrite(version.with_name(SERVING_CONFIG), config.encode())


class Claim:
    """One machine's right to upload under one version number."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._claim = folder.parent / _CLAIMS / f"{folder.name}.claim"
        self._outcome = self._claim.with_suffix(".outcome")

    def take(self) -> bool:
        """Tries to claim the number, and returns whether that succeeded."""
        token = secrets.token_hex(16).encode()
        if write_once(self._claim, token) != token:
            return False
        if self._holds_other_files():
            write_once(self._outcome, _VOID)
            return False
        return True

    def fill(self, ready: Path) -> None:
        """Uploads every file but the last."""
        self._clear()  # An interrupted push that made no claim may have left files here.
        ready.rename(self.folder)
        for part in sorted(set(self.folder.iterdir()) - {self._last_file()}):
            mirror.store(part)

    def commit(self) -> bool:
        """Makes the version visible. Returns False if another machine has voided the claim."""
        last = self._last_file()
        if write_once(self._outcome, last.read_bytes()) == _VOID:
            self._clear()
            return False
        mirror.store(last)
        _overwrite(self._outcome, _DONE)  # Nobody needs that copy of the file any more.
        return True

    def settle(self) -> None:
        """Waits for another machine's push under this number, and voids it if it does not end."""
        deadline = time.monotonic() + SECONDS_OF_GRACE
        while not mirror.remote_files(self._outcome) and time.monotonic() < deadline:
            watcher().advanced(0, None, f"waiting for another push of version {self.folder.name}")
            time.sleep(0.5)
        self.give_up()

    def give_up(self) -> None:
        """Voids the claim. A push that has committed cannot be undone, and is finished instead."""
        outcome = write_once(self._outcome, _VOID)
        if outcome == _VOID:
            self._clear()
        elif outcome != _DONE:
            _overwrite(self.folder / (_MARKER if outcome == _MARKER_TEXT else _GRAPH), outcome)

    def _last_file(self) -> Path:
        return self.folder / last_file_among({file.name for file in self.folder.iterdir()})

    def _clear(self) -> None:
        if not self._holds_other_files():
            for file in mirror.remote_files(self.folder):
                mirror.remove(file)
            atomic.remove_folder(self.folder)

    def _holds_other_files(self) -> bool:
        """Whether the store has anything under this number but part of a cut-off upload."""
        names = (file.relative_to(self.folder) for file in mirror.remote_files(self.folder))
        return any(str(name).partition("/")[0] not in _PARTS_OF_A_VERSION for name in names)


def _overwrite(path: Path, content: bytes) -> None:
    with atomic.writing_file(path) as draft:
        draft.write_bytes(content)
    mirror.store(path)
