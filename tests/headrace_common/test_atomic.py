import os
import socket
import subprocess
import sys

import pytest

from headrace_common import atomic
from tests.files import write

WRITER = """
import pathlib, sys
from headrace_common import atomic
with getattr(atomic, sys.argv[1])(pathlib.Path(sys.argv[2])) as draft:
    print(draft, flush=True)
    input()
"""
KINDS = ["writing_file", "writing_folder"]


def start_writer(kind, path):
    command = [sys.executable, "-c", WRITER, kind, path]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def abandoned_draft(kind, path):
    with start_writer(kind, path) as writer:
        draft = writer.stdout.readline().strip()
        writer.kill()
    return draft


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["n" * 251 + ".csv", "a." + "é" * 126])
def test_the_longest_name_can_be_written(tmp_path, kind, name):
    with getattr(atomic, kind)(tmp_path / name):
        pass
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("kind", KINDS)
def test_the_next_write_removes_a_killed_writers_draft(tmp_path, kind):
    assert os.path.exists(abandoned_draft(kind, tmp_path / "first"))
    atomic.write_text(tmp_path / "second", "")
    assert os.listdir(tmp_path) == ["second"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_live_writers_draft_stays(tmp_path, kind):
    with start_writer(kind, tmp_path / "slow") as writer:
        writer.stdout.readline()
        with atomic.writing_file(tmp_path / "ours"):
            atomic.write_text(tmp_path / "quick", "")
            atomic.remove_drafts(tmp_path)
        writer.communicate("\n")
    assert sorted(os.listdir(tmp_path)) == ["ours", "quick", "slow"]


def test_another_hosts_draft_stays_for_a_week(tmp_path, monkeypatch):
    draft = abandoned_draft("writing_file", tmp_path / "first")
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    atomic.write_text(tmp_path / "second", "")
    assert os.path.exists(draft)
    os.utime(draft, (0, 0))
    atomic.write_text(tmp_path / "second", "")
    assert not os.path.exists(draft)


def test_a_folders_only_writer_removes_released_drafts_and_no_file_of_a_user(tmp_path):
    write(tmp_path / ".partial-0a1b2c3d-7/saved_model.pb")
    write(tmp_path / ".partial-results.csv")
    atomic.remove_drafts(tmp_path)
    assert os.listdir(tmp_path) == [".partial-results.csv"]
