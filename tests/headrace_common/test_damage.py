"""A read that fails for a passing reason proves no damage. The failures are injected."""

import errno
import os
from pathlib import Path

import pytest

from headrace_common.damage import UnreadableError
from pipeline.workspace.records import part_folders
from pipeline.workspace.storage.digests import DigestMemo
from tests.files import save_checkpoint, write
from trainer_module.training.checkpoints import CHECKPOINT_FILES, Checkpoints

CODES = (errno.EIO, errno.EMFILE, errno.EACCES, errno.ESTALE)
FAILURES = [*(OSError(code, os.strerror(code)) for code in CODES), MemoryError()]


def fail_to_open(patch, failing, error):
    real = Path.open

    def open_unless_failing(path, *arguments, **options):
        if path == failing:
            raise error
        return real(path, *arguments, **options)

    patch.setattr(Path, "open", open_unless_failing)


@pytest.fixture
def checkpoints(tmp_path):
    for step in (1, 2, 3):
        save_checkpoint(tmp_path, step, best_step=1 if step == 3 else None)
    return Checkpoints(tmp_path)


@pytest.mark.parametrize("error", FAILURES, ids=repr)
@pytest.mark.parametrize("name", CHECKPOINT_FILES)
def test_a_checkpoint_that_cannot_be_read_stops_the_resume(checkpoints, monkeypatch, error, name):
    with monkeypatch.context() as patch:
        fail_to_open(patch, checkpoints.path(3) / name, error)
        with pytest.raises(UnreadableError, match="step-00000003: .+ It was left as it is"):
            checkpoints.latest_whole()
    assert checkpoints.latest_whole().state.step == 3


@pytest.mark.parametrize("name", CHECKPOINT_FILES)
@pytest.mark.parametrize("tear", [Path.unlink, lambda file: os.truncate(file, 9)])
def test_a_torn_checkpoint_is_passed_over(checkpoints, name, tear):
    tear(checkpoints.path(3) / name)
    assert checkpoints.latest_whole().state.step == 2


def test_nothing_is_pruned_while_a_state_cannot_be_read(checkpoints, monkeypatch):
    with monkeypatch.context() as patch:
        fail_to_open(patch, checkpoints.path(3) / "state.json", FAILURES[0])
        checkpoints.prune(keep_last=1, keep_every_hours=None)
    assert checkpoints.steps() == [1, 2, 3]
    checkpoints.prune(keep_last=1, keep_every_hours=None)
    assert checkpoints.steps() == [1, 3]


def test_a_users_file_in_a_checkpoint_survives_pruning_and_discarding(checkpoints):
    write(checkpoints.path(2) / "notes.txt")
    checkpoints.prune(keep_last=1, keep_every_hours=None)
    assert checkpoints.steps() == [1, 2, 3]
    checkpoints.discard_after(1)
    assert checkpoints.steps() == [1]
    assert [file.name for file in checkpoints.folder.glob("*.kept-*/*")] == ["notes.txt"]


@pytest.mark.parametrize("name", ["part.json", "train.parquet"])
def test_a_part_that_cannot_be_read_is_not_taken_for_damaged(tmp_path, monkeypatch, name):
    part, memo = write(tmp_path / "part/train.parquet").parent, DigestMemo(tmp_path / "memo")
    part_folders.seal(part)
    with monkeypatch.context() as patch:
        fail_to_open(patch, part / name, FAILURES[0])
        with pytest.raises(UnreadableError, match="Input/output error"):
            part_folders.is_whole(part, memo)
    assert part_folders.is_whole(part, memo)
    (part / name).unlink()
    assert not part_folders.is_whole(part, memo)
